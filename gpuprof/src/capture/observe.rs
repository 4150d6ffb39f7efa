//! Reads a thread's stack and state from outside, with no help from eBPF.

use gpuprof_common::python::Memory;

use super::{job::Job, stacks::FullStack, timeline::ResolvedSample, waits};
use crate::{
    native::{self, NativeStack, Paged, RemoteMemory, Task, TurnCounter},
    python::RawStack,
    recording::{Activity, Frame},
};

impl Job {
    pub(super) fn tasks(&self) -> Vec<Task> {
        let processes = self.processes.iter();
        processes
            .flat_map(|(&pid, process)| process.threads.keys().map(move |&tid| Task { pid, tid }))
            .collect()
    }

    /// Where a known thread is, and why it is asleep if it is. `None` if it has ended.
    pub(super) fn observe(
        &mut self,
        task: Task,
        turns: Option<&TurnCounter>,
        time: u64,
    ) -> Option<(ResolvedSample, Option<Activity>)> {
        let process = self.processes.get_mut(&task.pid)?;
        let memory = RemoteMemory::new(task.tid);
        let pointer = process.threads.get_mut(&task.tid)?.pointer(task.pid, &memory);
        let python = process.runtime.as_ref().map(|runtime| &runtime.interpreter);
        let read_with = |read: fn(&_, u64, &RemoteMemory) -> RawStack| {
            let state = python.zip(pointer).and_then(|(python, pointer)| {
                Some((python, python.thread_state(pointer, &memory)?))
            });
            state.map(|(python, state)| read(python, state, &memory)).unwrap_or_default()
        };
        let sight = || python?.sight_collector(pointer?, &memory);

        let sighting_before = sight();
        let turns_before = turns.and_then(TurnCounter::read);
        let (state, registers) = task.state_and_registers()?;
        let still = registers.map(|registers| {
            let stack = Paged::new(&memory);
            let native =
                native::unwind(&process.mappings, &registers, |address| stack.word(address));
            (read_with(RawStack::read), native, task.kernel_functions())
        });
        // What was read holds together only if the thread had no CPU meanwhile.
        let (raw, native, kernel) = still
            .filter(|_| turns_before.is_some() && turns_before == turns.and_then(TurnCounter::read))
            .unwrap_or_else(|| {
                (read_with(RawStack::read_steady), NativeStack::default(), Vec::new())
            });

        // The thread runs on, so only what held throughout goes with its stack.
        let sighting = sighting_before.filter(|&before| sight() == Some(before));

        let python = self.stacks.name(process, &raw);
        if let Some(sources) = &mut self.sources {
            python.stack.frames().for_each(|it| sources.origins.meet(process, &it.file, None));
        }
        let full = if native.frames.is_empty() {
            FullStack {
                stack: python.stack.push(Frame::native_gap()),
                damage: None,
                in_driver: false,
                driver_entry: None,
                kernel: None,
            }
        } else {
            self.stacks.merge(process, &python, &native, kernel.iter().map(String::as_str))
        };
        let why = match registers {
            Some(registers) if b"SD".contains(&state) => {
                Some(waits::reason(&registers, state == b'S', &full.stack, process))
            }
            _ => (state != b'R').then_some(Activity::Blocked),
        };
        let mut moment = ResolvedSample::new(time, python, full);
        if self.runs_collector(task, sighting.unwrap_or_default()) && why.is_none() {
            moment.mark_as_collection();
        }
        Some((moment, why))
    }
}
