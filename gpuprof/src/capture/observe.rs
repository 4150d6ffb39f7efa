//! Reads a thread's stack and state from outside, with no help from eBPF.

use anyhow::Result;

use super::{
    Targets, job::Job, stack_copies::StackCopy, stacks::FullStack, timeline::Moment, waits,
};
use crate::{
    native::{self, KernelSymbols, NativeStack, RemoteMemory, Task, TurnCounter},
    python::RawStack,
    recording::{Activity, Frame, Record, Site},
};

/// The names of the targets' processes and threads, and where each thread is now.
pub fn snapshot(targets: &Targets) -> Result<(Vec<Record>, Vec<Site>)> {
    let mut job = Job::new(None, KernelSymbols::default());
    job.attach(targets)?;
    let mut sites = Vec::new();
    for task in job.tasks() {
        let Some((moment, why)) = job.observe(task, task.turns().as_ref(), 0) else { continue };
        let activity = match why {
            Some(why) if moment.sleeps_in_driver(why) => Activity::WaitingForGpu,
            why => why.unwrap_or(Activity::Running),
        };
        let thread = job.thread(task, 0).0.record.key;
        sites.push(Site { thread, stack: moment.full.stack, activity });
    }
    Ok((job.ledger.take(0), sites))
}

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
    ) -> Option<(Moment, Option<Activity>)> {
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

        let turns_before = turns.and_then(TurnCounter::read);
        let state = task.state()?;
        let is_asleep = state != b'R';
        let registers = is_asleep.then(|| task.registers()).flatten();
        let still = registers.map(|registers| {
            let mut copy = StackCopy::default();
            let native = native::unwind(&process.mappings, &registers, |address| {
                copy.fetch_word(address, &memory)
            });
            (read_with(RawStack::read), native, task.kernel_functions())
        });
        // What was read holds together only if the thread had no CPU meanwhile.
        let (raw, native, kernel) = still
            .filter(|_| turns_before.is_some() && turns_before == turns.and_then(TurnCounter::read))
            .unwrap_or_else(|| {
                (read_with(RawStack::read_steady), NativeStack::default(), Vec::new())
            });

        let python = self.stacks.name(process, &raw);
        let full = if native.frames.is_empty() {
            FullStack {
                stack: python.stack.push(Frame::native_gap()),
                damage: None,
                in_driver: false,
            }
        } else {
            self.stacks.merge(process, &python, &native, kernel.iter().map(String::as_str))
        };
        let why = match registers {
            Some(registers) if b"SD".contains(&state) => Some(waits::reason(
                &registers,
                state == b'S',
                &full.stack,
                process.runtime.as_ref(),
            )),
            _ => is_asleep.then_some(Activity::Blocked),
        };
        Some((Moment { time, python, full }, why))
    }
}
