//! Puts the work of PyTorch's backward pass under the line that asked for it.
//!
//! For tensors on a GPU that pass runs on native threads, while its caller sleeps in `backward()`.
//! Nothing that we can see ties the two together, so the stack says that it is inferred.

use gpuprof_common::events::Point;
use rustc_hash::FxHashMap;

use crate::{
    capture::{job::Job, process::Process, timeline::Moment},
    native::Task,
    recording::{Frame, FrameKind, Stack},
    text,
};

/// How PyTorch's name for those threads begins. Older versions give them none.
const ENGINE_THREAD: &str = "pt_autograd";

/// What a thread does for a living, as seen at its first work in the driver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trade {
    Engine,
    /// Native code started it, and it has no name to go by.
    MaybeEngine,
    Other,
}

#[derive(Default)]
pub struct Passes {
    /// The threads that were last seen in `backward()`, by id, with their Python stacks.
    callers: FxHashMap<u32, Stack>,
    has_named_engine: bool,
}

impl Job {
    /// As [`Self::moment`], for a thread that is running. `is_driver_work` is for CUDA calls.
    pub(in crate::capture) fn moment_at_work(
        &mut self,
        point: &Point,
        time: u64,
        is_driver_work: bool,
    ) -> Moment {
        let mut moment = self.moment(point, time);
        let task = Task { pid: point.header.pid, tid: point.header.tid };
        let Some(process) = self.processes.get_mut(&task.pid) else { return moment };
        let Some(thread) = process.threads.get_mut(&task.tid) else { return moment };
        if is_driver_work && thread.calls.trade.is_none() && moment.python.damage.is_none() {
            let trade = *thread.calls.trade.insert(trade_of(task, &moment));
            process.driver.backward.has_named_engine |= trade == Trade::Engine;
        }
        match thread.calls.trade {
            Some(trade @ (Trade::Engine | Trade::MaybeEngine)) => {
                process.driver.backward.callers.remove(&task.tid);
                if let Some(caller) = only_caller(process, trade) {
                    moment.full.stack = self.stacks.graft(caller, &moment.full.stack);
                }
            }
            _ => process.note_backward(task.tid, &moment),
        }
        moment
    }
}

impl Process {
    /// Call whenever a thread's stack is seen.
    pub(in crate::capture) fn note_backward(&mut self, tid: u32, moment: &Moment) {
        let callers = &mut self.driver.backward.callers;
        let is_engine = || {
            let trade = self.threads.get(&tid).and_then(|thread| thread.calls.trade);
            trade.is_some_and(|trade| trade != Trade::Other)
        };
        if moment.python.is_in_backward && !is_engine() {
            callers.retain(|tid, _| self.threads.contains_key(tid));
            callers.insert(tid, moment.python.stack.clone());
        } else if !callers.is_empty() {
            callers.remove(&tid);
        }
    }
}

/// With callers at different lines, there is no telling whose work this is.
fn only_caller(process: &Process, trade: Trade) -> Option<&Stack> {
    let passes = &process.driver.backward;
    let mut callers = passes.callers.iter().filter(|(tid, _)| {
        process.threads.get(tid).is_some_and(|thread| {
            trade == Trade::Engine || !passes.has_named_engine && thread.timeline.is_idle()
        })
    });
    let (_, first) = callers.next()?;
    callers.all(|(_, other)| other == first).then_some(first)
}

fn trade_of(task: Task, moment: &Moment) -> Trade {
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

    if name.starts_with(ENGINE_THREAD) {
        Trade::Engine
    } else if is_native && task.tid != task.pid && !name.to_lowercase().contains("nccl") {
        Trade::MaybeEngine
    } else {
        Trade::Other
    }
}
