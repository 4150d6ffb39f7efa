//! Takes up a job that is already running.

use std::collections::HashSet;

use anyhow::Result;
use gpuprof_common::maps::Target;

use super::{job::Job, process};
use crate::{
    clock,
    native::Mappings,
    problem::{Problem, reason},
    python::{RawStack, Runtime},
    recording::Activity,
};

/// The living process that `id` names, or that has a thread of that id.
pub fn find_process(id: u32) -> Result<u32, Problem> {
    let what = format!("cannot record pid {id}");
    let fix = "find the job's pid with `pgrep -af python` or `nvidia-smi`";
    let status = procfs::process::Process::new(id as i32).and_then(|process| process.status());
    let pid = status.map_err(|_| Problem::new(&what, "there is no such process", fix))?.tgid as u32;
    if pid == std::process::id() {
        return Err(Problem::new(what, "that is gpuprof itself", fix));
    }
    if process::read_threads(pid).is_empty() {
        return Err(Problem::new(what, "it has already exited", fix));
    }
    Ok(pid)
}

/// Fails unless we may read the process's memory.
pub fn check_access(pid: u32) -> Result<(), Problem> {
    Mappings::read(pid).map(drop).map_err(|error| {
        let fix = "run gpuprof as root; in a container, add --cap-add SYS_PTRACE";
        Problem::new(format!("cannot read the memory of pid {pid}"), reason(&error), fix)
    })
}

impl Job {
    /// Follows these processes and their descendants.
    pub fn attach(&mut self, roots: &[u32]) -> Result<()> {
        // The kernel follows what a process forks from the moment it is followed, so listing its
        // children after that misses none.
        let mut seen = HashSet::from([std::process::id()]);
        let mut generation: Vec<_> = roots.iter().map(|&pid| (pid, 0)).collect();
        while !generation.is_empty() {
            let parents: HashSet<_> = generation.iter().map(|&(pid, _)| pid).collect();
            for (pid, parent) in generation {
                if seen.insert(pid) && !self.bpf.follows(pid) {
                    self.adopt(pid, parent)?;
                }
            }
            let all = procfs::process::all_processes()?.filter_map(|each| each.ok()?.stat().ok());
            generation = all
                .map(|stat| (stat.pid as u32, stat.ppid as u32))
                .filter(|(pid, parent)| parents.contains(parent) && !seen.contains(pid))
                .collect();
        }
        Ok(())
    }

    fn adopt(&mut self, pid: u32, parent: u32) -> Result<()> {
        let Some(&(first_thread, _)) = process::read_threads(pid).first() else { return Ok(()) };
        let name = || Vec::from_iter(process::read_thread_name(pid, first_thread));
        let parent = self.processes.get(&parent).map_or(0, |parent| parent.record.key);
        let command = process::read_command(pid).unwrap_or_else(name);
        self.add_process(pid, command, self.clock.now()).record.parent = parent;
        self.processes[&pid].publish(&mut self.ledger);

        // First, so that its very first events have stacks. The second look reports any failure,
        // and finds what it has loaded in between.
        let _ = self.inspect(pid);
        self.changed.insert(pid);
        self.bpf.follow(pid, Target { generation: clock::monotonic() })?;
        self.take_up_threads(pid);
        Ok(())
    }

    /// Starts the waits of threads that are asleep, which may send no event for the whole recording.
    fn take_up_threads(&mut self, pid: u32) {
        let time = self.clock.now();
        let process = &self.processes[&pid];
        let (runtime, memory) = (process.runtime.clone(), process.memory());
        let states = runtime.as_ref().map(|runtime| runtime.threads(&memory)).unwrap_or_default();

        let threads = process::read_threads(pid);
        if threads.is_empty() {
            self.bpf.forget(pid);
            self.end_process(pid, time);
        }
        for (tid, state) in threads {
            self.timeline(pid, tid, time);
            if state == 'R' {
                continue;
            }
            // Should it wake while we read, its own events end this wait where it began.
            let raw = runtime.as_ref().zip(Runtime::thread_of(&states, tid));
            let named = raw.map(|(runtime, state)| {
                let RawStack { frames, end } = runtime.stack(state, &memory);
                self.stacks.name(&self.processes[&pid], RawStack { frames: &frames, end })
            });
            let moment = named.unwrap_or_default().at(time, &mut self.ledger);
            let (timeline, ledger) = self.timeline(pid, tid, time);
            timeline.left_cpu(moment, Activity::Blocked, ledger);
        }
    }
}
