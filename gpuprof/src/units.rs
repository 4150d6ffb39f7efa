//! Formats numbers for people.
//!
//! [`TIME_UNITS`] and [`BYTE_UNITS`] choose the unit and the precision of every time and size. The
//! HTML page gets them as data, so that it shows the same figures as the terminal.

use std::time::{Duration, UNIX_EPOCH};

use crate::recording::{MILLISECOND, SECOND};

const MICROSECOND: u64 = 1000;
const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const TIB: u64 = 1 << 40;

/// How to write the amounts from `from` up to the next row's.
pub struct Unit {
    pub from: u64,
    pub name: &'static str,
    /// In nanoseconds or bytes.
    pub size: u64,
    pub decimals: u8,
    /// Whether trailing zeros are written.
    pub pads: bool,
    /// Whether it rounds up, so that a small amount never shows as zero. Otherwise to the nearest.
    pub rounds_up: bool,
}

impl Unit {
    const fn new(from: u64, name: &'static str, size: u64, decimals: u8) -> Self {
        Self { from, name, size, decimals, pads: false, rounds_up: false }
    }
}

/// A larger unit starts where the smaller one would round to a whole one of it.
pub const TIME_UNITS: &[Unit] = &[
    Unit { rounds_up: true, ..Unit::new(0, "µs", MICROSECOND, 0) },
    Unit::new(MILLISECOND - MICROSECOND + 1, "ms", MILLISECOND, 2),
    Unit::new(10 * MILLISECOND, "ms", MILLISECOND, 1),
    Unit::new(100 * MILLISECOND, "ms", MILLISECOND, 0),
    Unit { pads: true, ..Unit::new(SECOND - MILLISECOND / 2, "s", SECOND, 2) },
];

/// Likewise, but TiB starts early, so that every size fits nine columns.
pub const BYTE_UNITS: &[Unit] = &[
    Unit::new(0, "B", 1, 0),
    Unit::new(KIB, "KiB", KIB, 2),
    Unit::new(10 * KIB, "KiB", KIB, 1),
    Unit::new(100 * KIB, "KiB", KIB, 0),
    Unit::new(MIB - KIB / 2, "MiB", MIB, 2),
    Unit::new(10 * MIB, "MiB", MIB, 1),
    Unit::new(100 * MIB, "MiB", MIB, 0),
    Unit { pads: true, ..Unit::new(GIB - MIB / 2, "GiB", GIB, 1) },
    Unit { pads: true, ..Unit::new(1000 * GIB - GIB / 20, "TiB", TIB, 1) },
];

pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", grouped(count), if count == 1 { one } else { many })
}

pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

pub fn time(nanoseconds: u64) -> String {
    format_in(TIME_UNITS, nanoseconds)
}

pub fn bytes(bytes: u64) -> String {
    format_in(BYTE_UNITS, bytes)
}

/// `applyUnits` in the page's `format.js` does the same arithmetic.
fn format_in(units: &[Unit], amount: u64) -> String {
    let unit = units.iter().rfind(|unit| amount >= unit.from).unwrap_or(&units[0]);
    let scale = 10f64.powi(unit.decimals.into());
    let scaled = amount as f64 * scale / unit.size as f64;
    let number = if unit.rounds_up { scaled.ceil() } else { scaled.round() } / scale;
    let decimals = usize::from(unit.decimals);
    match unit.pads {
        true => format!("{number:.decimals$} {}", unit.name),
        false => format!("{number} {}", unit.name),
    }
}

/// An average or a rate, which may be a fraction of the smallest unit.
pub fn fractional(units: &[Unit], amount: f64) -> String {
    let unit = units.iter().rfind(|unit| amount >= unit.size as f64).unwrap_or(&units[0]);
    format!("{} {}", three_digits(amount / unit.size as f64), unit.name)
}

/// At least three significant digits, unless the number is whole or below 1.
pub fn three_digits(number: f64) -> String {
    match number {
        _ if number >= 100.0 || number.fract() == 0.0 => grouped(number.round() as u64),
        10.0.. => format!("{number:.1}"),
        _ => format!("{number:.2}"),
    }
}

/// An age or a forecast, rounded down to one unit.
pub fn rough_time(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// A small share is never shown as 0%.
pub fn percent(part: u64, whole: u64) -> String {
    match part as f64 * 100.0 / whole.max(1) as f64 {
        share if part > 0 && share <= 0.5 => "under 1%".into(),
        share => format!("{share:.0}%"),
    }
}

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / SECOND as f64
}

/// In UTC, from nanoseconds since the Unix epoch.
pub fn wall_clock(unix_time: u64) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(unix_time)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_rounded_and_not_truncated() {
        for (amount, text) in [
            (0, "0 B"),
            (1023, "1023 B"),
            (20_090, "19.6 KiB"),
            (MIB - 1, "1 MiB"),
            (19 * MIB / 10, "1.9 MiB"),
            (64 * MIB, "64 MiB"),
            (400 * MIB - 1, "400 MiB"),
            (GIB - 1, "1.0 GiB"),
            (16 * GIB, "16.0 GiB"),
            (1000 * GIB - 1, "1.0 TiB"),
        ] {
            assert_eq!(bytes(amount), text);
        }
    }

    #[test]
    fn a_time_moves_to_the_next_unit_when_it_rounds_up_to_it() {
        for (amount, text) in [
            (0, "0 µs"),
            (1, "1 µs"),
            (999_000, "999 µs"),
            (999_001, "1 ms"),
            (1_234_567, "1.23 ms"),
            (9_996_000, "10 ms"),
            (22_940_000, "22.9 ms"),
            (999_499_999, "999 ms"),
            (999_500_000, "1.00 s"),
            (123_456 * MILLISECOND, "123.46 s"),
        ] {
            assert_eq!(time(amount), text);
        }
    }

    #[test]
    fn averages_keep_fractions_of_the_smallest_unit() {
        assert_eq!(fractional(TIME_UNITS, 250.0), "0.25 µs");
        assert_eq!(fractional(TIME_UNITS, 2e9), "2 s");
        assert_eq!(fractional(BYTE_UNITS, 1536.0), "1.50 KiB");
    }
}
