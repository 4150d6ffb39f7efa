//! Finds the Python, native and kernel frames that go with an event.

use std::rc::Rc;

use bytemuck::Zeroable;
use gpuprof_common::{
    events::{KernelStack, NewCode, StackEvent, StackHead, StackPage, flag, kind},
    maps::{ReturnSlot, Returns},
    python::{GcState, RawFrame},
};
use rustc_hash::FxHashMap;

use super::{
    gc::GcTracker,
    merge::merge,
    observe::{Observation, RunState},
    sample::{FullStack, PythonStack, ResolvedSample},
    stack_copies::{StackCopies, StackCopy},
    stacks::Stacks,
};
use crate::{
    capture::processes::Process,
    cuda::LaunchStack,
    native::{self, KernelSymbols, NativeStack, Task},
    python::{Code, RawStack},
    recording::{Frame, FrameKind, Stack},
};

#[derive(Default)]
pub struct Symbolizer {
    pub kernel: KernelSymbols,
    stacks: Stacks,
    copies: StackCopies,
    collectors: FxHashMap<Task, GcTracker>,
}

impl Symbolizer {
    pub fn add_code(&mut self, process: &Process, code: &NewCode) -> Option<Rc<Code>> {
        self.stacks.learn_code(process, code)
    }

    pub fn add_python_stack(&mut self, process: &Process, head: &StackHead, frames: &[RawFrame]) {
        let raw = RawStack { frames: frames.into(), end: head.end, was_changing: false };
        self.stacks.learn_stack(process, head.id, &raw);
    }

    pub fn add_stack_page(&mut self, page: &StackPage) {
        self.copies.add_page(page);
    }

    pub fn add_kernel_stack(&mut self, stack: &KernelStack) {
        self.copies.add_kernel_stack(stack);
    }

    /// The stack of an event. With it may come the return addresses by which the eBPF program can
    /// recognise that native stack, and so stop sending copies of it.
    pub fn resolve(
        &mut self,
        process: &Process,
        event: &StackEvent,
        time: u64,
    ) -> (ResolvedSample, Option<Returns>) {
        let python = self.stacks.python(event.stack);
        let has_copy = event.flags & flag::HAS_NATIVE_STACK != 0;
        let (full, returns) = match has_copy.then(|| self.copies.take(&event.header)).flatten() {
            Some(copy) => self.unwind(process, event, &python, copy),
            None if event.flags & flag::WITHOUT_NATIVE_STACK != 0 => {
                (FullStack { stack: python.with_modules.clone(), ..FullStack::default() }, None)
            }
            None => (self.look_up(process, event, &python), None),
        };
        let mut sample =
            ResolvedSample { cost: event.cost, ..ResolvedSample::new(time, python, full) };
        let task = Task { pid: event.header.pid, tid: event.header.tid };
        let is_running = matches!(event.header.kind, kind::SAMPLE | kind::PREEMPTED);
        self.mark_collection(task, event.collector, is_running, &mut sample);
        (sample, returns)
    }

    /// The stack of a thread that was read from outside.
    pub fn resolve_observed(
        &mut self,
        process: &Process,
        task: Task,
        seen: &Observation,
        time: u64,
    ) -> ResolvedSample {
        let python = self.stacks.name(process, &seen.python);
        let full = if seen.native.frames.is_empty() {
            FullStack {
                stack: python.with_modules.push(Frame::native_gap()),
                ..FullStack::default()
            }
        } else {
            let kernel = seen.kernel.iter().map(String::as_str);
            merge(&mut self.stacks, process, &python, &seen.native, kernel)
        };
        let mut sample = ResolvedSample::new(time, python, full);
        let is_running = matches!(seen.state, RunState::Running);
        self.mark_collection(task, seen.collector, is_running, &mut sample);
        sample
    }

    /// A thread's stack on top of that of the thread which it is taken to work for.
    pub fn graft(&mut self, caller: &Stack, own: &Stack) -> Stack {
        self.stacks.graft(caller, own)
    }

    pub fn end_thread(&mut self, task: Task) {
        self.collectors.remove(&task);
    }

    /// Whether it is time for a new epoch.
    pub fn is_full(&self) -> bool {
        self.stacks.is_full()
    }

    pub fn start_epoch(&mut self) {
        self.stacks.start_epoch();
    }

    /// For an event that came with no copy of the native stack.
    fn look_up(
        &mut self,
        process: &Process,
        event: &StackEvent,
        python: &PythonStack,
    ) -> FullStack {
        let Some((full, _)) = self.stacks.places.get(&event.native_stack_id) else {
            let native = NativeStack::default();
            return merge(&mut self.stacks, process, python, &native, std::iter::empty());
        };
        let mut full = full.clone();
        if event.flags & flag::ASSUMED != 0 {
            full.stack = self.stacks.mark_as_assumed(&full.stack);
        }
        full
    }

    fn unwind(
        &mut self,
        process: &Process,
        event: &StackEvent,
        python: &PythonStack,
        mut copy: StackCopy,
    ) -> (FullStack, Option<Returns>) {
        // Copies keep coming until the program hears of their place. Unwinding them would delay that.
        if let Some((full, returns)) = self.stacks.places.get(&event.native_stack_id)
            && has_returns(&copy, event.registers.sp, returns)
        {
            return (full.clone(), Some(*returns));
        }

        // Those of the interrupt that took the CPU away say nothing of the thread.
        if event.header.kind == kind::PREEMPTED && event.registers.syscall < 0 {
            copy.kernel.clear();
        }
        let native =
            native::unwind(&process.mappings, &event.registers, |address| copy.word(address));
        let kernel = self.kernel.names(&copy.kernel);
        let mut full = merge(&mut self.stacks, process, python, &native, kernel);
        if event.header.kind == kind::CALL {
            let interpreter = process.runtime.as_ref().map(|runtime| runtime.file);
            full.kernel = Some(LaunchStack::new(&native.frames, interpreter).into());
        }
        if event.native_stack_id == 0 {
            return (full, None);
        }

        // The first stack keeps the place: later events may already have been matched to it.
        let first = self.stacks.places.get(&event.native_stack_id).map(|(_, returns)| *returns);
        let returns = first.unwrap_or_else(|| {
            let returns = returns_of(&native, &copy, event.registers.sp, process, python);
            self.stacks.places.insert(event.native_stack_id, (full.clone(), returns));
            returns
        });
        (full, Some(returns))
    }

    fn mark_collection(
        &mut self,
        task: Task,
        collector: GcState,
        is_running: bool,
        sample: &mut ResolvedSample,
    ) {
        // A thread without the GIL shows nothing, and most events are of such threads.
        if collector.turn().is_some()
            && self.collectors.entry(task).or_default().runs_collector(collector)
            && is_running
        {
            let mark = Frame::named(FrameKind::Collector, "garbage collection");
            sample.full.stack = sample.full.stack.push(mark);
        }
    }
}

fn has_returns(copy: &StackCopy, sp: u64, returns: &Returns) -> bool {
    returns.iter().take_while(|slot| slot.position != 0).all(|slot| {
        let word = copy.word(sp.wrapping_add(8 * u64::from(slot.position - 1)));
        word.is_some_and(|address| address as u16 == slot.low_bits)
    })
}

/// The return addresses that lead to frames which will be shown.
fn returns_of(
    native: &NativeStack,
    copy: &StackCopy,
    sp: u64,
    process: &Process,
    python: &PythonStack,
) -> Returns {
    let hidden = process.runtime.as_ref().filter(|_| !python.groups.is_empty());
    let slots = native.frames.iter().skip(1).filter_map(|caller| {
        let file = caller.module.as_ref()?.id;
        let address = caller.return_slot?;
        let position = (address.checked_sub(sp)? / 8 + 1).try_into().ok()?;
        let slot = ReturnSlot { position, low_bits: copy.word(address)? as u16 };
        hidden.is_none_or(|runtime| runtime.file != file).then_some(slot)
    });
    let mut returns = Returns::zeroed();
    returns.iter_mut().zip(slots).for_each(|(entry, slot)| *entry = slot);
    returns
}
