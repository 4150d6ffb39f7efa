//! The records that are still in force, which a segment repeats so that it can be read alone.

use std::collections::BTreeMap;

use super::{Activity, Record, Thread, WithSite};

/// In the order to repeat them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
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
    /// By process, CUDA's number for the GPU, and key.
    TensorGroup(u32, u32, u32),
    TensorTotals(u32, u32),
    OpenHole {
        process: u32,
    },
}

#[derive(Clone, Default)]
pub struct SegmentPreamble(BTreeMap<Key, Record>);

impl SegmentPreamble {
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.0.values()
    }

    /// Those that `earlier` lacks, or has in another form.
    pub fn changes_since(&self, earlier: &Self) -> impl Iterator<Item = &Record> {
        let changed = self.0.iter().filter(|(key, record)| earlier.0.get(key) != Some(record));
        changed.map(|(_, record)| record)
    }

    /// Whether it ends a process, thread, context, allocation or group of tensors that is in here.
    pub fn is_ended_by(&self, record: &Record) -> bool {
        self.0.contains_key(&match record {
            Record::Process(process) if process.end.is_some() => Key::Process(process.key),
            Record::Thread(thread) if thread.end.is_some() => Key::Thread(thread.key),
            Record::Context(WithSite { what, .. }) if what.end.is_some() => {
                Key::Context(what.process, what.key)
            }
            Record::Free(free) => Key::Allocation(free.process, free.key),
            Record::TensorGroup(WithSite { what, .. }) if what.at_peak == 0 => {
                Key::TensorGroup(what.process, what.ordinal, what.key)
            }
            _ => return false,
        })
    }

    /// When the wait that this thread is in began.
    pub fn open_wait(&self, thread: u32) -> Option<u64> {
        match self.0.get(&Key::OpenWait { thread })? {
            Record::Wait(wait) => Some(wait.start),
            _ => None,
        }
    }

    pub fn remember(&mut self, record: &Record) {
        let (key, is_live) = match record {
            Record::Device(device) => (Key::Device(device.index), true),
            Record::Note(note) => (Key::Note(note.text.clone()), true),
            Record::Process(process) => {
                if process.end.is_some() {
                    self.forget_contexts_and_memory(process.key);
                    self.0.remove(&Key::OpenHole { process: process.key });
                }
                (Key::Process(process.key), process.end.is_none())
            }
            Record::Context(WithSite { what, .. }) => {
                (Key::Context(what.process, what.key), what.end.is_none())
            }
            Record::Allocation(WithSite { what, .. }) => {
                (Key::Allocation(what.process, what.key), true)
            }
            Record::Free(free) => (Key::Allocation(free.process, free.key), false),
            Record::TensorGroup(WithSite { what, .. }) => {
                (Key::TensorGroup(what.process, what.ordinal, what.key), what.at_peak > 0)
            }
            Record::TensorTotals(totals) => {
                (Key::TensorTotals(totals.process, totals.ordinal), true)
            }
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
        if is_live {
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

    fn forget_contexts_and_memory(&mut self, process: u32) {
        let contexts = Key::Context(process, 0)..=Key::Context(process, u32::MAX);
        let memory = Key::Allocation(process, 0)..=Key::Allocation(process, u64::MAX);
        let groups =
            Key::TensorGroup(process, 0, 0)..=Key::TensorGroup(process, u32::MAX, u32::MAX);
        let totals = Key::TensorTotals(process, 0)..=Key::TensorTotals(process, u32::MAX);
        for keys in [contexts, memory, groups, totals] {
            self.0.extract_if(keys, |_, _| true).for_each(drop);
        }
    }
}
