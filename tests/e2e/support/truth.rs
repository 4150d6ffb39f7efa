//! The simulated driver's own log.

use std::collections::BTreeMap;

use super::Folded;

/// Calls by process, thread, Python stack and name.
pub type Counts = BTreeMap<[String; 4], u64>;

pub struct Truth(Vec<[String; 6]>);

impl Truth {
    pub fn parse(log: &str) -> Self {
        let fields = |line: &str| Vec::from_iter(line.split('\t').map(String::from)).try_into();
        Self(log.lines().map(|line| fields(line).unwrap()).collect())
    }

    /// The total time of one kind of entry, in microseconds.
    pub fn time(&self, wanted: &str) -> f64 {
        let entries = self.0.iter().filter(|[kind, ..]| kind == wanted);
        entries.map(|[.., nanoseconds, _]| nanoseconds.parse::<f64>().unwrap() / 1000.0).sum()
    }

    pub fn counts(&self, wanted: &str) -> Counts {
        let mut counts = Counts::new();
        for [_, pid, tid, name, _, stack] in self.0.iter().filter(|[kind, ..]| kind == wanted) {
            *counts.entry([pid, tid, stack, name].map(String::clone)).or_default() += 1;
        }
        counts
    }
}

impl Folded {
    /// A view of calls, in the form of [`Truth::counts`].
    pub fn counts(&self) -> Counts {
        let mut counts = Counts::new();
        for row in &self.0 {
            let as_logged = |frame: &str| {
                let (function, place) = frame.split_once(" (").unwrap();
                format!("{function}:{}", place.rsplit(':').next().unwrap().trim_end_matches(')'))
            };
            let stack = Vec::from_iter(row.python_frames().into_iter().map(as_logged)).join(";");
            // The log knows this one by the function that it calls.
            let name = row.leaf().split_once("] ").unwrap().1.replace("Cooperative", "");
            let key = [row.id("pid").unwrap().into(), row.id("tid").unwrap().into(), stack, name];
            *counts.entry(key).or_default() += row.weight as u64;
        }
        counts
    }
}
