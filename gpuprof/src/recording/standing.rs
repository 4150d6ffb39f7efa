//! The records that still hold, which a stretch of a recording needs in order to be read alone.

use std::collections::BTreeMap;

use super::{Activity, Made, Record, Thread};

/// In the order to repeat them.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Device(u32),
    Note(String),
    Process(u32),
    Thread(u32),
    OpenWait {
        thread: u32,
    },
    /// By process and key, as are allocations.
    Context(u32, u32),
    Allocation(u32, u64),
    OpenHole {
        process: u32,
    },
}

#[derive(Default)]
pub struct Standing(BTreeMap<Key, Record>);

impl Standing {
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.0.values()
    }

    pub fn remember(&mut self, record: &Record) {
        let (key, stands) = match record {
            Record::Device(device) => (Key::Device(device.index), true),
            Record::Note(note) => (Key::Note(note.text.clone()), true),
            Record::Process(process) => {
                if process.end.is_some() {
                    self.forget_holdings(process.key);
                    self.0.remove(&Key::OpenHole { process: process.key });
                }
                (Key::Process(process.key), process.end.is_none())
            }
            Record::Context(Made { what, .. }) => {
                (Key::Context(what.process, what.key), what.end.is_none())
            }
            Record::Allocation(Made { what, .. }) => {
                (Key::Allocation(what.process, what.key), true)
            }
            Record::Free(free) => (Key::Allocation(free.process, free.key), false),
            Record::Hole(hole) if hole.end.is_none() => {
                (Key::OpenHole { process: hole.process }, true)
            }
            Record::Thread(thread)
                if let Some(known) = self.thread(thread.key)
                    && thread.end.is_none() =>
            {
                return *known = Thread { last_launch: known.last_launch, ..thread.clone() };
            }
            Record::Thread(thread) => (Key::Thread(thread.key), thread.end.is_none()),
            Record::Sum(sum) if sum.site.activity == Activity::Launch && sum.detail.status == 0 => {
                if let Some(thread) = self.thread(sum.site.thread) {
                    thread.last_launch = thread.last_launch.max(Some(sum.last));
                }
                return;
            }
            Record::Wait(wait) => (Key::OpenWait { thread: wait.site.thread }, wait.end.is_none()),
            _ => return,
        };
        if stands {
            self.0.insert(key, record.clone());
        } else {
            self.0.remove(&key);
        }
    }

    fn thread(&mut self, key: u32) -> Option<&mut Thread> {
        match self.0.get_mut(&Key::Thread(key)) {
            Some(Record::Thread(thread)) => Some(thread),
            _ => None,
        }
    }

    fn forget_holdings(&mut self, process: u32) {
        let contexts = Key::Context(process, 0)..=Key::Context(process, u32::MAX);
        let memory = Key::Allocation(process, 0)..=Key::Allocation(process, u64::MAX);
        for keys in [contexts, memory] {
            self.0.extract_if(keys, |_, _| true).for_each(drop);
        }
    }
}
