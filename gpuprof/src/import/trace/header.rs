//! What a trace says outside its events.

use serde_json::Value;

use super::{event::Raw, scan::TraceMetadata};
use crate::{
    recording::{Device, Launcher, Rank},
    text,
};

const MAX_NAME_BYTES: usize = 256;
const MAX_DEVICES: usize = 1024;
/// How many occurrences of a key's text are tried.
const MAX_TRIES: usize = 16;

pub struct Header {
    devices: Value,
    /// Only in a job of several ranks.
    pub rank: Option<Rank>,
    pub host: String,
    /// Nanoseconds from 1970 to the events' time zero.
    pub base_time: u64,
}

impl Header {
    pub fn new(envelope: &TraceMetadata) -> Self {
        let member = |key| {
            member(&envelope.head, key).or_else(|| member(&envelope.tail, key)).unwrap_or_default()
        };
        let job = member("distributedInfo");
        Self {
            devices: member("deviceProperties"),
            rank: rank_in(&job),
            host: short(member("host_name").as_str().unwrap_or_default()),
            base_time: number(&member("baseTimeNanoseconds")).unwrap_or(0),
        }
    }

    pub fn device(&self, index: u32) -> Device {
        let mut all = self.devices.as_array().into_iter().flatten().take(MAX_DEVICES);
        let found =
            all.find(|device| number(&device["id"]) == Some(index.into())).unwrap_or_default();
        Device {
            index,
            name: self.with_rank(&short(found["name"].as_str().unwrap_or(Device::UNNAMED))),
            memory_bytes: number(&found["totalGlobalMem"]),
            ..Device::default()
        }
    }

    /// Ranks may each have a GPU 0, and those must stay apart when they are added up.
    fn with_rank(&self, name: &str) -> String {
        self.rank.as_ref().map_or(name.into(), |rank| format!("{name}, rank {}", rank.number))
    }
}

/// The host's name, if these first bytes of a trace have it.
pub fn host_in(start: &[u8]) -> Option<String> {
    Some(short(member(start, "host_name")?.as_str()?))
}

fn rank_in(job: &Value) -> Option<Rank> {
    let small = |key| u32::try_from(number(&job[key])?).ok();
    let number = small("rank")?;
    let world_size = small("world_size").unwrap_or(0);
    let launcher = Launcher::Other.into();
    (world_size != 1).then_some(Rank { number, world_size, launcher, ..Rank::default() })
}

fn short(name: &str) -> String {
    text::cut(name.into(), MAX_NAME_BYTES)
}

fn number(value: &Value) -> Option<u64> {
    match value {
        Value::Number(number) => Raw(&number.to_string()).number(),
        _ => Raw(value.as_str()?).number(),
    }
}

/// The value of a key. It is found by its text, so that a syntax error elsewhere does not lose it.
fn member(json: &[u8], key: &str) -> Option<Value> {
    let key = format!("\"{key}\"");
    memchr::memmem::find_iter(json, &key).take(MAX_TRIES).find_map(|at| {
        let value = json[at + key.len()..].trim_ascii_start().strip_prefix(b":")?;
        serde_json::Deserializer::from_slice(value).into_iter().next()?.ok()
    })
}
