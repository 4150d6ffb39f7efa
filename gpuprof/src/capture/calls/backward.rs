//! Puts the work of PyTorch's backward pass under the line that asked for it.
//!
//! For tensors on a GPU that pass runs on native threads, while its caller sleeps in `backward()`.
//! Nothing that we can see ties the two together, so the stack says that it is inferred. The
//! budget never skips that sleep.

use gpuprof_common::events::Point;
use rustc_hash::FxHashMap;

use crate::{
    capture::{job::Job, process::Process, timeline::ResolvedSample},
    frameworks::AUTOGRAD_THREAD,
    native::Task,
    recording::{Activity, Frame, FrameKind, Stack},
    text,
};

/// What a thread does for a living, as seen at its first work in the driver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ThreadRole {
    Engine,
    /// Native code started it, and it has no name to go by.
    MaybeEngine,
    Other,
}

#[derive(Default)]
pub struct Passes {
    /// The threads that were last seen in `backward()`, by id.
    callers: FxHashMap<u32, Caller>,
    has_named_engine: bool,
}

struct Caller {
    /// Its Python stack.
    stack: Stack,
    /// Whether it has run since, with events skipped that could have shown it elsewhere.
    may_have_left: bool,
}

impl Job {
    /// As [`Self::moment`], for a thread that is running. `is_driver_work` is for CUDA calls.
    pub(in crate::capture) fn moment_at_work(
        &mut self,
        point: &Point,
        time: u64,
        is_driver_work: bool,
    ) -> ResolvedSample {
        let mut moment = self.moment(point, time);
        let task = Task { pid: point.header.pid, tid: point.header.tid };
        if is_driver_work && moment.python.damage.is_none() {
            self.learn_trade(task, &moment);
        }
        self.follow_backward(task, &mut moment, None);
        moment
    }

    /// Call whenever a thread's stack is seen, with why it is asleep if it is.
    pub(in crate::capture) fn follow_backward(
        &mut self,
        task: Task,
        moment: &mut ResolvedSample,
        asleep: Option<Activity>,
    ) {
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        let Some(thread) = process.threads.get(&task.tid) else { return };
        // A hook may run before its first call. The name alone is inherited by threads that it starts.
        let is_in_hook =
            moment.python.stack.depth() > 0 && thread.record.name.starts_with(AUTOGRAD_THREAD);
        let trade = if is_in_hook { Some(ThreadRole::Engine) } else { thread.calls.trade };
        let callers = &mut process.driver.backward.callers;
        if !callers.is_empty() {
            callers.remove(&task.tid);
        }
        if let Some(trade @ (ThreadRole::Engine | ThreadRole::MaybeEngine)) = trade {
            // Its other sleeps may be for want of work, and outlast the pass.
            let is_at_work = asleep.is_none_or(|why| why == Activity::WaitingForGil)
                || moment.full.in_driver
                || moment.python.stack.depth() > 0;
            if is_at_work && let Some(caller) = only_caller(process, trade) {
                moment.full.stack = self.stacks.graft(caller, &moment.full.stack);
            }
        } else if moment.python.is_in_backward {
            callers.retain(|tid, _| process.threads.contains_key(tid));
            let stack = moment.python.stack.clone();
            callers.insert(task.tid, Caller { stack, may_have_left: false });
        }
    }

    /// Call when a thread gets a CPU.
    pub(in crate::capture) fn doubt_backward(&mut self, task: Task) {
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        let callers = &mut process.driver.backward.callers;
        let Some(thread) = process.threads.get(&task.tid) else { return };
        if let Some(caller) = callers.get_mut(&task.tid) {
            caller.may_have_left = thread.timeline.account.is_thinned();
        } else if thread.calls.trade.is_some_and(|trade| trade != ThreadRole::Other) {
            // This may be a new pass, from another line.
            callers.retain(|_, caller| !caller.may_have_left);
        }
    }

    fn learn_trade(&mut self, task: Task, moment: &ResolvedSample) {
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        let Some(thread) = process.threads.get_mut(&task.tid) else { return };
        if thread.calls.trade.is_none() {
            let trade = *thread.calls.trade.insert(trade_of(task, moment));
            process.driver.backward.has_named_engine |= trade == ThreadRole::Engine;
        }
    }
}

impl Process {
    /// Whether one of its threads runs backward passes, or may.
    pub(in crate::capture) fn has_engine(&self) -> bool {
        let mut trades = self.threads.values().filter_map(|thread| thread.calls.trade);
        trades.any(|trade| trade != ThreadRole::Other)
    }
}

/// With callers at different lines, there is no telling whose work this is.
fn only_caller(process: &Process, trade: ThreadRole) -> Option<&Stack> {
    let passes = &process.driver.backward;
    let callers = passes.callers.iter().filter(|(tid, _)| {
        process.threads.get(tid).is_some_and(|thread| {
            trade == ThreadRole::Engine || !passes.has_named_engine && thread.timeline.is_idle()
        })
    });
    let mut stacks = callers.map(|(_, caller)| &caller.stack);
    let first = stacks.next()?;
    stacks.all(|other| other == first).then_some(first)
}

fn trade_of(task: Task, moment: &ResolvedSample) -> ThreadRole {
    let name = task.name().unwrap_or_default();
    let is_foreign = |frame: &Frame| {
        let library = text::file_name(&frame.file);
        frame.kind == FrameKind::Native
            && !["libc.", "libc-", "libpthread"].iter().any(|own| library.starts_with(own))
    };
    // What lies outside all Python frames shows who started the thread.
    let frames = Vec::from_iter(moment.full.stack.frames());
    let mut outermost =
        frames.into_iter().rev().take_while(|frame| frame.kind != FrameKind::Python);
    let is_native = moment.python.stack.depth() == 0 || outermost.any(is_foreign);

    if name.starts_with(AUTOGRAD_THREAD) {
        ThreadRole::Engine
    } else if is_native && task.tid != task.pid && !name.to_lowercase().contains("nccl") {
        ThreadRole::MaybeEngine
    } else {
        ThreadRole::Other
    }
}
