//! Writes traces of any size.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

/// The kernels in a trace.
#[derive(Clone, Copy, Debug, Default)]
pub struct Kernels {
    pub count: u64,
    pub microseconds: f64,
}

/// Events to be written over and over, with later times and new correlation ids.
pub struct Pattern {
    events: Vec<Event>,
    nanoseconds: i64,
    ids: u64,
    kernels: Kernels,
}

struct Event {
    time: i64,
    correlation: Option<u64>,
    /// The other members of the event and of its `args`, as JSON without braces.
    members: String,
    arguments: String,
    /// One that gets a new number each time.
    numbered_name: Option<String>,
}

impl Pattern {
    pub fn of_real(json: &str) -> Result<Self> {
        let trace: Value = serde_json::from_str(json)?;
        Self::new(trace["traceEvents"].as_array().context("the trace has no events")?, false)
    }

    /// The worst for memory: events as short and as close as can be, and no name twice.
    pub fn crowded() -> Result<Self> {
        let event = |category, ts, dur, args| json!({"ph": "X", "cat": category, "name": "n", "pid": 1, "tid": 1, "ts": ts, "dur": dur, "args": args});
        let mut events =
            Vec::from_iter((0..8).map(|at| event("cpu_op", at, 20 - 2 * at, json!({}))));
        events.push(event("cuda_runtime", 8, 1, json!({"correlation": 1})));
        events.push(event("kernel", 10, 5, json!({"correlation": 1})));
        Self::new(&events, true)
    }

    fn new(source: &[Value], are_numbered: bool) -> Result<Self> {
        let inside = |object: &Value| object.to_string().trim_matches(['{', '}']).to_owned();
        let mut events = Vec::new();
        let mut kernels = Kernels::default();
        let mut end = 0;
        for event in source {
            let mut event = event.clone();
            let duration = event["dur"].as_f64().unwrap_or(0.0);
            if event["cat"] == "kernel" || event["cat"] == "Kernel" {
                kernels.count += 1;
                kernels.microseconds += duration;
            }
            let mut take = |key| event.as_object_mut()?.remove(key);
            let time = take("ts").and_then(|ts| ts.as_f64()).context("an event has no time")?;
            let time = time as i64 * 1000 + (time.fract() * 1000.0).round() as i64;
            let numbered_name = are_numbered.then(|| take("name")?.as_str().map(String::from));
            let mut arguments = take("args").unwrap_or(json!({}));
            let correlation =
                arguments.as_object_mut().and_then(|arguments| arguments.remove("correlation"));
            end = end.max(time + (duration * 1000.0) as i64);
            events.push(Event {
                time,
                correlation: correlation.and_then(|id| id.as_u64()),
                members: inside(&event),
                arguments: inside(&arguments),
                numbered_name: numbered_name.flatten(),
            });
        }
        let start = events.iter().map(|event| event.time).min().unwrap_or(0);
        let ids = events.iter().filter_map(|event| event.correlation).max().unwrap_or(0);
        Ok(Self { events, nanoseconds: end - start, ids, kernels })
    }

    /// Repeats it until the file has `size` bytes.
    pub fn write(&self, path: &Path, size: usize) -> Result<Kernels> {
        let mut file = BufWriter::new(File::create(path)?);
        let mut text = Vec::new();
        let mut written = 0;
        let mut rounds = 0;
        let mut number = 0_u64;
        let mut before = "{\"traceEvents\":[\n";
        while written < size {
            for event in &self.events {
                let time = event.time + rounds as i64 * self.nanoseconds;
                write!(
                    text,
                    "{before}{{{},\"ts\":{}.{:03}",
                    event.members,
                    time / 1000,
                    time % 1000
                )?;
                if let Some(name) = &event.numbered_name {
                    number += 1;
                    write!(text, ",\"name\":\"{name}{number}\"")?;
                }
                let id = event
                    .correlation
                    .map(|id| format!("\"correlation\":{}", id + rounds * self.ids));
                let others = Some(event.arguments.as_str()).filter(|others| !others.is_empty());
                let arguments = Vec::from_iter(id.as_deref().into_iter().chain(others));
                if !arguments.is_empty() {
                    write!(text, ",\"args\":{{{}}}", arguments.join(","))?;
                }
                text.push(b'}');
                before = ",\n";
            }
            file.write_all(&text)?;
            written += text.len();
            rounds += 1;
            text.clear();
        }
        file.write_all(b"\n]}\n")?;
        file.flush()?;
        let Kernels { count, microseconds } = self.kernels;
        Ok(Kernels { count: count * rounds, microseconds: microseconds * rounds as f64 })
    }
}
