//! Hands each hook's event to the part that needs it, and says which hooks are missing.

use gpuprof_common::events::TensorDrops;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    marks::ThreadMarks,
    range_names::RangeNames,
    ranges::{OpenRanges, RangeFrames},
    tensors::Tensors,
};
use crate::{
    capture::{processes::ThreadRef, sink::RecordBuffer, symbolize::ResolvedSample},
    frameworks::ranges::mark_of,
    native::Task,
    probes::{Arguments, Hook, Library, RangeKind},
    recording::{MarkKind, Stack, Topic},
    text,
};

/// What this stage takes.
pub struct HookEvent<'a> {
    pub thread: ThreadRef,
    pub time: u64,
    pub hook: Hook,
    pub arguments: Arguments,
    /// `None` where the caller does not matter.
    pub sample: Option<&'a ResolvedSample>,
    /// The eBPF program's id for the Python stack. It tells instructions apart, not only lines.
    pub stack_id: u64,
    pub is_on_autograd_thread: bool,
    /// Whether its process is capturing a graph.
    pub is_capturing: bool,
    /// When the thread may last have called the driver. `None` if it never has.
    pub last_driver_call: Option<u64>,
    pub tensor_drops: TensorDrops,
}

struct TorchThread {
    ranges: OpenRanges,
    marks: ThreadMarks,
}

#[derive(Default)]
pub struct PyTorch {
    pub tensors: Tensors,
    threads: FxHashMap<Task, TorchThread>,
    names: RangeNames,
    frames: RangeFrames,
    /// The PIDs of the processes in which the end of a `record_function` cannot be seen.
    without_ends: FxHashSet<u32>,
}

impl PyTorch {
    /// A copy of one of PyTorch's libraries, at `path`, has got probes for the hooks that were `found`.
    pub fn probed(
        &mut self,
        pid: u32,
        library: &Library,
        found: &[Hook],
        path: &str,
        sink: &mut RecordBuffer,
    ) {
        let wanted = library.functions.iter().filter_map(|function| function.role.hook());
        let missing = Vec::from_iter(wanted.filter(|hook| !found.contains(hook)));
        let end = Hook::CloseRange(RangeKind::RecordFunction);
        if missing.contains(&end) {
            self.without_ends.insert(pid);
        }
        match missing[..] {
            // A build for the CPU has no NVTX, and older ones have it in another library.
            [] | [Hook::OpenRange(RangeKind::Nvtx), ..] => {}
            [Hook::Tensor] if self.tensors.are_left_out => {
                note_missing(library, "--no-tensors left them out", sink);
            }
            _ if missing.iter().all(|&hook| hook == end) => sink.note(format!(
                "PyTorch's ranges are missing from --model: {path} has no symbol for the end of one, \
                 as when it is stripped"
            )),
            _ => {
                let why = format!("{path} lacks hooks that PyTorch 2.0 to 2.16 have");
                note_missing(library, &why, sink);
            }
        }
    }

    pub fn hooked(&mut self, event: HookEvent<'_>, sink: &mut RecordBuffer) {
        let thread = thread_of(&mut self.threads, event.thread);
        let python = event.sample.map(|sample| &sample.python.stack);
        match (event.hook, python) {
            (Hook::Tensor | Hook::OutOfMemory, _) => self.tensors.hooked(&event, sink),
            // What a pass does inside another is no step.
            (Hook::Backward, Some(stack)) if !event.is_on_autograd_thread => {
                thread.marks.add(MarkKind::Backward, stack, event.time);
            }
            (Hook::OpenRange(kind), Some(stack)) => self.open_range(&event, kind, stack),
            (Hook::CloseRange(kind), _) => {
                if let Some((MarkKind::Batch, opener)) = thread.ranges.close(kind) {
                    thread.marks.fetch_ended(&opener, &event);
                }
            }
            _ => {}
        }
    }

    fn open_range(&mut self, event: &HookEvent<'_>, kind: RangeKind, stack: &Stack) {
        let thread = thread_of(&mut self.threads, event.thread);
        let name = text::from_c_buffer(event.arguments.text.as_deref().unwrap_or_default());
        let is_from_torch = kind == RangeKind::RecordFunction;
        let mark = mark_of(&name).filter(|_| is_from_torch && !event.is_on_autograd_thread);
        if mark == Some(MarkKind::Optimizer) && !thread.ranges.is_in(MarkKind::Optimizer) {
            thread.marks.add(MarkKind::Optimizer, (stack, &name), event.time);
        }
        if !is_from_torch || !self.without_ends.contains(&event.thread.task.pid) {
            // Each step has its own name, so as frames they would split every stack by step.
            let is_shown = mark != Some(MarkKind::ProfilerStep);
            let name = is_shown.then(|| self.names.shown(stack, name));
            thread.ranges.open(kind, name, stack.clone(), mark);
        } else if mark == Some(MarkKind::Batch) {
            thread.marks.fetch_ended(stack, event);
        }
    }

    pub fn replayed(&mut self, thread: ThreadRef, graph: u64, time: u64) {
        thread_of(&mut self.threads, thread).marks.add(MarkKind::Replay, graph, time);
    }

    /// Puts the thread's open ranges among the frames of one of its stacks.
    pub fn add_ranges(&mut self, task: Task, stack: &mut Stack) {
        if let Some(thread) = self.threads.get(&task) {
            self.frames.add(&thread.ranges, stack);
        }
    }

    /// Some of the thread's events were dropped.
    pub fn lost_events(&mut self, task: Task, time: u64) {
        let Some(thread) = self.threads.get_mut(&task) else { return };
        thread.ranges = OpenRanges::default();
        thread.marks.add(MarkKind::Lost, (), time);
    }

    pub fn checkpoint(&mut self, now: u64, sink: &mut RecordBuffer) {
        self.threads.values_mut().for_each(|thread| thread.marks.flush(sink));
        self.tensors.checkpoint(now, sink);
    }

    pub fn end_thread(&mut self, task: Task, sink: &mut RecordBuffer) {
        if let Some(mut thread) = self.threads.remove(&task) {
            thread.marks.flush(sink);
        }
    }

    pub fn end_process(&mut self, pid: u32, time: u64, sink: &mut RecordBuffer) {
        self.without_ends.remove(&pid);
        self.tensors.close(Some(pid), time, sink);
    }

    /// Writes all that is known, as the recording ends.
    pub fn close(&mut self, time: u64, sink: &mut RecordBuffer) {
        self.checkpoint(time, sink);
        self.tensors.close(None, time, sink);
    }

    pub fn start_epoch(&mut self) {
        self.frames = RangeFrames::default();
    }
}

fn thread_of(threads: &mut FxHashMap<Task, TorchThread>, thread: ThreadRef) -> &mut TorchThread {
    threads.entry(thread.task).or_insert_with(|| TorchThread {
        ranges: OpenRanges::default(),
        marks: ThreadMarks::new(thread.key),
    })
}

/// Says that what the hooks of one of PyTorch's libraries would tell is missing.
pub fn note_missing(library: &Library, why: &str, sink: &mut RecordBuffer) {
    let has_tensors = library.functions.iter().any(|row| row.role.hook() == Some(Hook::Tensor));
    let topic = if has_tensors { Topic::NoTensors } else { Topic::General };
    sink.note_on(topic, format!("PyTorch's {} are missing: {why}", library.api));
}
