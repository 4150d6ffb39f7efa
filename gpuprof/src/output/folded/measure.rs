//! The unit of a folded file's weights. The file does not state it, so it is inferred from the frames.

use crate::{analysis::Unit, import::folded::Producer, output::labels};

/// No other tool starts its frames with these.
const OWN_TAGS: [&str; 8] =
    [";[wait] ", ";[cuda] ", ";[native] ", ";[op] ", ";[ioctl] ", ";[gpu] ", ";[idle]", ";[copy] "];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Measure {
    Microseconds,
    Calls,
    Bytes,
    #[default]
    Samples,
}

impl From<Unit> for Measure {
    fn from(unit: Unit) -> Self {
        match unit {
            Unit::Nanoseconds => Self::Microseconds,
            Unit::Calls => Self::Calls,
            Unit::Bytes => Self::Bytes,
        }
    }
}

impl From<Producer> for Measure {
    fn from(producer: Producer) -> Self {
        match producer {
            Producer::Austin => Self::Microseconds,
            Producer::AustinMemory => Self::Bytes,
            Producer::PySpyOrPerf => Self::Samples,
        }
    }
}

impl Measure {
    pub fn name(self) -> &'static str {
        match self {
            Self::Microseconds => "µs",
            Self::Calls => "calls",
            Self::Bytes => "bytes",
            Self::Samples => "samples",
        }
    }

    /// `None` if these stacks are not gpuprof's.
    pub(super) fn of_own<'a>(mut stacks: impl Iterator<Item = &'a str> + Clone) -> Option<Self> {
        let root = |stack: &'a str| stack.split(';').next().unwrap_or_default();
        let has_id = |stack| root(stack).contains(" (pid ");
        let has_own_frames = |stack: &str| {
            stack.split(';').nth(1) == Some("MainThread")
                || stack.contains(";[") && OWN_TAGS.iter().any(|tag| stack.contains(tag))
        };
        let is_size = |stack: &str| stack.contains(";[copy] ") || stack.contains(";[memory] ");
        if stacks.clone().map(root).any(labels::is_gpu) {
            Some(Self::Microseconds)
        } else if !stacks.clone().all(has_id) && !stacks.clone().any(has_own_frames) {
            None
        } else if stacks.clone().all(is_size) {
            Some(Self::Bytes)
        } else {
            Some(if stacks.all(is_call) { Self::Calls } else { Self::Microseconds })
        }
    }
}

fn is_call(stack: &str) -> bool {
    let is_detail = |frame: &&str| {
        ["[kernel] ", "[object] ", "[failed] "].iter().any(|tag| frame.starts_with(tag))
    };
    let leaf = stack.rsplit(';').find(|frame| !is_detail(frame)).unwrap_or_default();
    leaf.starts_with("[ioctl] ") || leaf.starts_with("[cuda] ") && leaf.contains("Launch")
}
