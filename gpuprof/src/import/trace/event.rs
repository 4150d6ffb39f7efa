//! The parts of one event's JSON that matter.

use std::{borrow::Cow, fmt, hash::BuildHasher, str::FromStr};

use rustc_hash::FxBuildHasher;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

/// What is missing is empty.
#[derive(Default)]
pub struct Event<'a> {
    pub phase: Text<'a>,
    pub category: Text<'a>,
    pub name: Text<'a>,
    pub pid: Raw<'a>,
    pub tid: Raw<'a>,
    pub start: Raw<'a>,
    pub duration: Raw<'a>,
    /// Whether it has `traceEvents`, and so is no event.
    pub is_trace: bool,

    // From `args`.
    pub label: Raw<'a>,
    pub call_stack: Text<'a>,
    pub correlation: Raw<'a>,
    pub device: Raw<'a>,
    pub stream: Raw<'a>,
    pub bytes: Raw<'a>,
    pub grid: Raw<'a>,
    pub block: Raw<'a>,
    pub device_type: Raw<'a>,
    pub address: Raw<'a>,
    pub allocated: Raw<'a>,
    pub reserved: Raw<'a>,
}

impl<'a> Event<'a> {
    /// The event that `json` starts with, and its length.
    pub fn parse(json: &'a [u8]) -> serde_json::Result<(Self, usize)> {
        let mut values = serde_json::Deserializer::from_slice(json).into_iter();
        Ok((values.next().transpose()?.unwrap_or_default(), values.byte_offset()))
    }

    /// The fields before the syntax error in a broken one. Kineto's errors are mostly in late arguments.
    pub fn parse_partial(json: &'a [u8]) -> Self {
        let mut event = Self::default();
        let fields = Fields { event: &mut event, are_arguments: false };
        let _ = fields.deserialize(&mut serde_json::Deserializer::from_slice(json));
        event
    }
}

impl<'a> Deserialize<'a> for Event<'a> {
    fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Self, D::Error> {
        let mut event = Self::default();
        Fields { event: &mut event, are_arguments: false }.deserialize(json)?;
        Ok(event)
    }
}

/// Fills an event in place, so that an error keeps what came before it.
struct Fields<'e, 'a> {
    event: &'e mut Event<'a>,
    are_arguments: bool,
}

impl<'a> DeserializeSeed<'a> for Fields<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Fields<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        let Self { event, are_arguments } = self;
        while let Some(Text(key)) = map.next_key()? {
            match (are_arguments, &*key) {
                (false, b"ph") => event.phase = map.next_value()?,
                (false, b"cat") => event.category = map.next_value()?,
                (false, b"name") => event.name = map.next_value()?,
                (false, b"pid") => event.pid = map.next_value()?,
                (false, b"tid") => event.tid = map.next_value()?,
                (false, b"ts") => event.start = map.next_value()?,
                (false, b"dur") => event.duration = map.next_value()?,
                (false, b"args") => map.next_value_seed(Fields { event, are_arguments: true })?,
                (false, b"traceEvents") => {
                    event.is_trace = true;
                    map.next_value::<IgnoredAny>()?;
                }
                (true, b"name") => event.label = map.next_value()?,
                (true, b"Call stack") => event.call_stack = map.next_value()?,
                (true, b"correlation") => event.correlation = map.next_value()?,
                (true, b"device" | b"Device Id") => event.device = map.next_value()?,
                (true, b"stream") => event.stream = map.next_value()?,
                (true, b"bytes" | b"Bytes") => event.bytes = map.next_value()?,
                (true, b"grid") => event.grid = map.next_value()?,
                (true, b"block") => event.block = map.next_value()?,
                (true, b"Device Type") => event.device_type = map.next_value()?,
                (true, b"Addr") => event.address = map.next_value()?,
                (true, b"Total Allocated") => event.allocated = map.next_value()?,
                (true, b"Total Reserved") => event.reserved = map.next_value()?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

/// A string, which may hold control characters and need not be UTF-8.
#[derive(Default)]
pub struct Text<'a>(pub Cow<'a, [u8]>);

impl<'a> Deserialize<'a> for Text<'a> {
    fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_bytes(Self::default())
    }
}

impl<'a> Visitor<'a> for Text<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'a [u8]) -> Result<Self, E> {
        Ok(Self(bytes.into()))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(bytes.to_vec().into()))
    }
}

/// A value as it was written. Versions of Kineto differ in which numbers they put in quotes.
#[derive(Clone, Copy, Default)]
pub struct Raw<'a>(pub &'a str);

impl<'a> Deserialize<'a> for Raw<'a> {
    fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Self, D::Error> {
        Ok(Self(<&RawValue>::deserialize(json)?.get()))
    }
}

impl Raw<'_> {
    pub fn number<T: FromStr>(self) -> Option<T> {
        let text = self.0.trim_matches('"');
        text.strip_suffix(".0").unwrap_or(text).parse().ok()
    }

    /// A number, one that ends a text such as `stream 7`, or else a hash. Only 32 bits are kept.
    pub fn id(self) -> Option<u32> {
        let last_word = || Raw(self.0.rsplit(' ').next()?).number();
        let hash = || self.0.starts_with('"').then(|| FxBuildHasher.hash_one(self.0) as i64);
        self.number::<i64>().or_else(last_word).or_else(hash).map(|id| id as u32)
    }

    /// From microseconds. A float has too few digits for the nanoseconds since 1970.
    pub fn nanoseconds(self) -> Option<i64> {
        let text = self.0.trim_matches('"');
        let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let sign = if whole.starts_with('-') { -1 } else { 1 };
        let mut value: i128 = whole.parse::<i64>().ok()?.into();
        let mut scale = i32::from(exponent.parse::<i8>().ok()?) + 3;
        for digit in fraction.chars().take(18) {
            value = value * 10 + sign * i128::from(digit.to_digit(10)?);
            scale -= 1;
        }
        let power = 10_i128.checked_pow(scale.unsigned_abs())?;
        let scaled = match scale {
            0.. => value.checked_mul(power)?,
            _ => (value + sign * power / 2) / power,
        };
        scaled.try_into().ok()
    }
}
