//! What a trace turned out to hold and to lack, and the sentences for that.

use crate::units::{counted, time};

pub const FIX_IF_CUT: &str = "copy it again, or let the job finish writing it";

/// What a trace's stacks are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackDetail {
    /// Each at the line of its `def`.
    Functions,
    Lines,
    Operators,
}

#[derive(Debug)]
pub struct TraceSummary {
    pub duration: u64,
    pub kernels: u64,
    /// Kernels, copies and memsets.
    pub operations: u64,
    pub depth: StackDetail,
    pub is_cut: bool,
    /// Malformed events, including those in `lost`.
    pub broken: u64,
    /// Malformed events that could not be used at all.
    pub lost: u64,
    /// Events that are shown as `[too many names]`.
    pub unnamed: u64,
    /// Operations that got no call, because calls of several processes fit.
    pub ambiguous: u64,
}

impl TraceSummary {
    pub fn describe(&self) -> String {
        let stacks = match self.depth {
            StackDetail::Functions => "Python stacks (each function at its `def` line)",
            StackDetail::Lines => "Python stacks",
            StackDetail::Operators => "no Python stacks (with_stack=True adds them)",
        };
        let kernels = counted(self.kernels, "kernel", "kernels");
        format!("a trace of {}, with {kernels} and {stacks}", time(self.duration))
    }

    pub fn warnings(&self) -> Vec<String> {
        let &Self { operations, is_cut, broken, lost, unnamed, ambiguous, .. } = self;
        let mut warnings = Vec::new();
        if is_cut {
            let loss = match operations {
                0 => "it has no GPU events, which come last",
                _ => "GPU events may be missing, and idle time may show as [not measured]",
            };
            warnings.push(format!(
                "it is cut short or damaged, so {loss}; using what is whole; try: {FIX_IF_CUT}"
            ));
        } else if operations == 0 {
            warnings.push(
            "it has no GPU events; try: add ProfilerActivity.CUDA to the profiler's activities, \
             and look for CUPTI errors in the job's output"
                .into(),
        );
        }
        if lost > 0 {
            warnings
                .push(format!("left out {}", counted(lost, "malformed event", "malformed events")));
        }
        if broken > lost {
            let events = counted(broken - lost, "malformed event", "malformed events");
            warnings.push(format!("used {events} only up to the fault"));
        }
        if ambiguous > 0 {
            let operations = counted(ambiguous, "GPU operation stands", "GPU operations stand");
            warnings.push(format!(
                "its processes share correlation ids, so {operations} under [no launch seen]; \
             try: give each process's trace as a file of its own"
            ));
        }
        if unnamed > 0 {
            let events = counted(unnamed, "event has", "events have");
            warnings.push(format!("it has too many different names; {events} lost theirs"));
        }
        warnings
    }
}
