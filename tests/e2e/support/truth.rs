//! The simulated driver's own log.

use std::collections::BTreeMap;

use super::Folded;

/// Calls by process, thread, Python stack and name.
pub type Counts = BTreeMap<[String; 4], u64>;

pub struct Entry {
    pub kind: String,
    pub pid: String,
    pub tid: String,
    pub name: String,
    pub nanoseconds: f64,
    pub stack: String,
    details: String,
}

impl Entry {
    /// Empty if it has no such detail.
    pub fn get(&self, key: &str) -> &str {
        let mut pairs = self.details.split(' ').filter_map(|pair| pair.split_once('='));
        pairs.find(|pair| pair.0 == key).map_or("", |pair| pair.1)
    }
}

pub struct Truth(pub Vec<Entry>);

impl Truth {
    pub fn parse(log: &str) -> Self {
        let entry = |line: &str| {
            let fields = Vec::from_iter(line.split('\t').map(String::from));
            let [kind, pid, tid, name, time, stack, details] = fields.try_into().unwrap();
            // A worker's own stack starts there. The interpreter also shows what it has inherited.
            let stack = stack.rfind(";_bootstrap:").map_or(&*stack, |at| &stack[at + 1..]).into();
            Entry { kind, pid, tid, name, nanoseconds: time.parse().unwrap(), stack, details }
        };
        Self(log.lines().map(entry).collect())
    }

    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(move |entry| entry.kind == kind)
    }

    /// The total time of one kind of entry, in microseconds.
    pub fn time(&self, kind: &str) -> f64 {
        self.of_kind(kind).map(|entry| entry.nanoseconds / 1000.0).sum()
    }

    pub fn counts(&self, kind: &str) -> Counts {
        let mut counts = Counts::new();
        for Entry { pid, tid, stack, name, .. } in self.of_kind(kind) {
            *counts.entry([pid, tid, stack, name].map(String::clone)).or_default() += 1;
        }
        counts
    }
}

/// Python frames as the driver logs them.
pub fn as_logged<'a>(frames: impl IntoIterator<Item = &'a str>) -> String {
    let frame = |frame: &str| {
        let (function, place) = frame.split_once(" (").unwrap();
        format!("{function}:{}", place.rsplit(':').next().unwrap().trim_end_matches(')'))
    };
    Vec::from_iter(frames.into_iter().map(frame)).join(";")
}

impl Folded {
    /// A view of calls, in the form of [`Truth::counts`].
    pub fn counts(&self) -> Counts {
        let mut counts = Counts::new();
        for row in &self.0 {
            let name =
                row.frames.iter().rev().find_map(|frame| {
                    frame.strip_prefix("[cuda] ").or(frame.strip_prefix("[ioctl] "))
                });
            let pid = row.id("pid").unwrap().into();
            let tid = row.id("tid").unwrap().into();
            let key = [pid, tid, as_logged(row.python_frames()), name.unwrap().into()];
            *counts.entry(key).or_default() += row.weight as u64;
        }
        counts
    }
}
