//! Reads a thread's stack and state from outside, with no help from eBPF.

use gpuprof_common::{
    events::Registers,
    python::{GcState, Memory},
};

use crate::{
    capture::processes::Process,
    native::{self, NativeStack, PageCache, RemoteMemory, Task, TurnCounter},
    python::RawStack,
};

#[derive(Clone, Copy)]
pub enum RunState {
    Running,
    Asleep {
        registers: Registers,
        is_interruptible: bool,
    },
    /// Stopped, or asleep where its registers could not be read.
    Blocked,
}

/// A thread's frames, before they have names.
pub struct Observation {
    pub state: RunState,
    pub(super) python: RawStack,
    /// Empty, like `kernel`, unless the thread stayed off the CPU while it was read.
    pub(super) native: NativeStack,
    pub(super) kernel: Vec<String>,
    pub(super) collector: GcState,
}

/// `None` if the thread has ended.
pub fn observe(
    process: &mut Process,
    task: Task,
    turns: Option<&TurnCounter>,
) -> Option<Observation> {
    let memory = RemoteMemory::new(task.tid);
    let pointer = process.threads.get_mut(&task.tid)?.pointer(task.pid, &memory);
    let interpreter = process.runtime.as_ref().map(|runtime| &runtime.interpreter);
    let read_with = |read: fn(&_, u64, &RemoteMemory) -> RawStack| {
        let state = interpreter.zip(pointer).and_then(|(interpreter, pointer)| {
            Some((interpreter, interpreter.thread_state(pointer, &memory)?))
        });
        state.map(|(interpreter, state)| read(interpreter, state, &memory)).unwrap_or_default()
    };
    let read_collector = || interpreter?.gc_state(pointer?, &memory);

    let collector_before = read_collector();
    let turns_before = turns.and_then(TurnCounter::read);
    let (state, registers) = task.state_and_registers()?;
    let still = registers.map(|registers| {
        let stack = PageCache::new(&memory);
        let native = native::unwind(&process.mappings, &registers, |address| stack.word(address));
        (read_with(RawStack::read), native, task.kernel_functions())
    });
    // What was read holds together only if the thread had no CPU meanwhile.
    let (python, native, kernel) = still
        .filter(|_| turns_before.is_some() && turns_before == turns.and_then(TurnCounter::read))
        .unwrap_or_else(|| (read_with(RawStack::read_steady), NativeStack::default(), Vec::new()));
    // The thread runs on, so only what held throughout goes with its stack.
    let collector = collector_before.filter(|&before| read_collector() == Some(before));

    let state = match (state, registers) {
        (b'S' | b'D', Some(registers)) => {
            RunState::Asleep { registers, is_interruptible: state == b'S' }
        }
        (b'R', _) => RunState::Running,
        _ => RunState::Blocked,
    };
    Some(Observation { state, python, native, kernel, collector: collector.unwrap_or_default() })
}
