//! What this stage gives: a thread's stack at one moment.

use std::rc::Rc;

use crate::{
    cuda::LaunchStack,
    probes::Export,
    recording::{Activity, LossCause, Stack},
};

/// Python frames that one call of the interpreter's eval function runs.
pub struct Group {
    pub frames: usize,
    /// An address in that call's part of the C stack, if known.
    pub entry: Option<u64>,
}

#[derive(Clone, Default)]
pub struct PythonStack {
    pub stack: Stack,
    /// The same with a frame for each of PyTorch's modules. `groups` count those too.
    pub with_modules: Stack,
    /// Innermost first. They leave out the gap that a damaged stack starts with.
    pub groups: Rc<[Group]>,
    /// What is wrong with it, to be counted at each use.
    pub damage: Option<LossCause>,
    /// Whether it has asked for a backward pass.
    pub is_in_backward: bool,
}

impl PythonStack {
    /// Whether at most its outer frames are missing.
    pub fn has_inner_frames(&self) -> bool {
        matches!(self.damage, None | Some(LossCause::StackTruncated))
    }
}

/// Python, native and kernel frames together.
#[derive(Clone, Default)]
pub struct FullStack {
    pub stack: Stack,
    /// What is wrong with its native frames.
    pub damage: Option<LossCause>,
    /// Whether any of them is libcuda's.
    pub in_driver: bool,
    /// The stack pointer with which libcuda was entered.
    pub driver_entry: Option<u64>,
    /// What they say of the kernel, should this be a launch.
    pub kernel: Option<Rc<LaunchStack>>,
}

/// A call that the eBPF program did not send, because of the budget.
#[derive(Clone, Copy)]
pub struct SkippedCall {
    pub start: u64,
    pub export: Export,
    /// Whether the last call of that function that was sent was a wait.
    pub was_wait: bool,
}

/// When something happened, and the thread's stack then.
pub struct ResolvedSample {
    pub time: u64,
    pub python: PythonStack,
    pub full: FullStack,
    /// The call that it is in, if that was skipped.
    pub skipped_call: Option<SkippedCall>,
    /// What taking these stacks cost the thread.
    pub cost: u64,
}

impl ResolvedSample {
    pub fn new(time: u64, python: PythonStack, full: FullStack) -> Self {
        Self { time, python, full, skipped_call: None, cost: 0 }
    }

    /// Whether a thread that is asleep here, for this reason, is waiting for the GPU.
    pub fn sleeps_in_driver(&self, why: Activity) -> bool {
        // The driver's own threads, which have no Python frames, sleep there for good.
        self.full.in_driver
            && self.python.stack.depth() > 0
            && matches!(
                why,
                Activity::WaitingForStream | Activity::WaitingForLock | Activity::Sleeping
            )
    }
}
