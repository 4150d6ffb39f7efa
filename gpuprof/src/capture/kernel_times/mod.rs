//! The agent's side of `--kernel-times`.
//!
//! A probe cannot see CUPTI's correlation ids. So each operation goes by its id to CUPTI's record of
//! the call, and from there by thread and time to the stack that the probe took.

mod gpus;
mod inbox;
mod inference;
mod install;
mod join;
mod listener;
mod replay;
mod subject;
#[cfg(test)]
mod tests;
mod trail;

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf, sync::atomic::Ordering::Relaxed};

use gpuprof_cupti::messages::AGENT_VARIABLE;
use gpus::Gpus;
use listener::{Greeting, Listener};
pub use replay::replay_ring;
use rustc_hash::FxHashMap;
use subject::{CuptiProcess, CuptiState, Link};
use trail::{RecentCalls, Sample};

use super::{Additions, Shell, as_invoker, job::Job, process::Process, timeline::ResolvedSample};
use crate::{
    native::Task,
    problem::reason,
    recording::{self, Record, SECOND},
};

const INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";
const NEVER_LOADED: &str = "it did not load gpuprof's library, or that could not reach gpuprof; its \
    environment must keep CUDA_INJECTION64_PATH and GPUPROF_AGENT, and it must share gpuprof's files and network";
const NO_RING: &str =
    "it could not share 16 MiB of memory with gpuprof; raise its `ulimit -f` or `-v`";

pub struct KernelTimes {
    library: PathBuf,
    listener: Listener,
    /// Each waits until the events up to its arrival have been read, which tell who sent it.
    greetings: Vec<(u64, Greeting)>,
    sample_period: u64,
    /// By process key.
    subjects: FxHashMap<u32, CuptiProcess>,
    gpus: Gpus,
    next_tidying: u64,
}

impl KernelTimes {
    /// Fails with the reason, and what would help.
    pub fn prepare(sample_period: u64) -> Result<Self, String> {
        if let Some(other) =
            Shell::get().variable(INJECTION_VARIABLE).filter(|value| !value.is_empty())
        {
            let other = other.display();
            return Err(format!(
                "{INJECTION_VARIABLE} is taken by {other}; unset it, or do without --kernel-times"
            ));
        }
        let library = as_invoker(install::install).unwrap_or_else(|error| Err(reason(&error)));
        let library = library.map_err(|why| {
            format!("there is no place for gpuprof's library ({why}); set XDG_CACHE_HOME to a folder of yours")
        })?;
        let listener =
            Listener::new().map_err(|error| format!("cannot open a socket: {}", reason(&error)))?;
        let (greetings, subjects, gpus) = Default::default();
        Ok(Self { library, listener, greetings, sample_period, subjects, gpus, next_tidying: 0 })
    }

    pub fn additions(&self) -> Additions {
        let agent = OsStr::from_bytes(AGENT_VARIABLE.to_bytes());
        vec![
            (INJECTION_VARIABLE.into(), self.library.clone().into()),
            (agent.into(), self.listener.address().into()),
        ]
    }

    /// Asks the libraries to hand over what they have and stop. Returns whether all have.
    pub fn stop(&self) -> bool {
        for subject in self.subjects.values() {
            if let Link::Open(ring) = &subject.link {
                ring.should_stop.store(1, Relaxed);
            }
        }
        !self.subjects.values().any(CuptiProcess::is_measuring)
    }

    fn subject(&mut self, process: &recording::Process) -> &mut CuptiProcess {
        self.subjects.entry(process.key).or_insert_with(|| CuptiProcess::new(process))
    }

    /// Takes a record from NVML.
    pub(super) fn hear(&mut self, record: &Record, processes: &FxHashMap<u32, Process>) {
        self.gpus.hear(record);
        if let Record::ProcessReading(reading) = record
            && let Some(process) = processes.get(&reading.pid)
            && reading.busy_percent.is_some_and(|percent| percent > 0)
        {
            self.subject(&process.record).busy_at = Some(reading.time);
        }
    }
}

impl Job {
    /// The trail of a known thread, if kernels are being measured.
    pub(super) fn trail(&mut self, task: Task, is_launch: bool) -> Option<&mut RecentCalls> {
        let kernel_times = self.kernel_times.as_mut()?;
        let process = self.processes.get_mut(&task.pid)?;
        let memory = process.memory();
        let thread = process.threads.get_mut(&task.tid)?;
        let subject = kernel_times.subject(&process.record);
        subject.has_launched |= is_launch;
        Some(subject.trails.of_thread(thread.record.key, || {
            let pointer = thread.pointer(task.pid, &memory);
            RecentCalls::new(task.pid, &thread.record, pointer)
        }))
    }

    pub(super) fn add_to_trail(&mut self, task: Task, moment: &ResolvedSample, is_asleep: bool) {
        // Such a sample would only hide its neighbours.
        let is_unread = moment.python.damage.is_some() && moment.python.stack.depth() == 1;
        if !is_unread && let Some(trail) = self.trail(task, false) {
            let stack = moment.python.stack.clone();
            let is_in_backward = moment.python.is_in_backward;
            trail.sampled(Sample { time: moment.time, stack, is_asleep, is_in_backward });
        }
    }

    /// Writes the operations of calls up to `reached`, or with `is_last` all that there are.
    pub(super) fn read_operations(&mut self, reached: u64, is_last: bool) -> anyhow::Result<()> {
        let Some(kernel_times) = &mut self.kernel_times else { return Ok(()) };
        let arrived = kernel_times.listener.take();
        let now = self.clock.now();
        kernel_times.greetings.extend(arrived.into_iter().map(|greeting| (now, greeting)));
        // However far behind the events we are, those that wait must not take us for dead.
        for ring in kernel_times.greetings.iter().filter_map(|(_, it)| it.ring.as_ref()) {
            ring.pulse.fetch_add(1, Relaxed);
        }
        let due = kernel_times.greetings.extract_if(.., |(time, _)| is_last || *time <= reached);
        for (_, greeting) in Vec::from_iter(due) {
            // Polling misses a process whose parent has left, and is late for any.
            if self.bpf.is_none() && !is_last && greeting.is_from_its_pid() {
                self.adopt_if_new(greeting.pid)?;
            }
            self.welcome(greeting);
        }

        let Some(kernel_times) = &mut self.kernel_times else { return Ok(()) };
        let KernelTimes { greetings, subjects, gpus, sample_period, next_tidying, .. } =
            kernel_times;
        let sink = &mut self.sink;
        let clock = self.clock;
        let has_probes = self.bpf.is_some();
        let mut desk =
            CuptiState { sink, gpus, clock, reached, sample_period: *sample_period, has_probes };
        let is_tidying = reached >= *next_tidying;
        if is_tidying {
            *next_tidying = reached + SECOND;
        }
        subjects.retain(|&key, subject| {
            if greetings.iter().any(|(_, greeting)| greeting.pid == subject.pid) {
                return true;
            }
            let process = self.processes.get(&subject.pid).filter(|it| it.record.key == key);
            let is_over = is_last || process.is_none();
            subject.catch_up(process, is_over, &mut desk);
            if is_over && subject.uses_gpu() && matches!(subject.link, Link::Silent) {
                subject.write_off(NEVER_LOADED, desk.sink);
            } else if let Some(process) = process.filter(|_| is_tidying) {
                subject.tidy(process, &mut desk);
            }
            if let Some(time) = subject.done_until(reached).filter(|_| !is_over)
                && let Some(process) = self.processes.get_mut(&subject.pid)
            {
                process.driver.queue.context_done(None, time);
            }
            !is_over
        });
        Ok(())
    }

    fn welcome(&mut self, Greeting { pid, ring, .. }: Greeting) {
        let Some(kernel_times) = &mut self.kernel_times else { return };
        if let Some(process) = self.processes.get(&pid) {
            kernel_times.subject(&process.record);
        }
        // It may have ended since, or have become another program.
        let candidates = kernel_times
            .subjects
            .values()
            .filter(|it| it.pid == pid && matches!(it.link, Link::Silent));
        let key = candidates.max_by_key(|it| (it.uses_gpu(), it.key)).map(|it| it.key);
        let start = self.clock.now();
        let key = key.unwrap_or_else(|| {
            let key = self.sink.new_key();
            let unseen =
                recording::Process { key, pid, start, end: Some(start), ..Default::default() };
            self.sink.push(Record::Process(unseen));
            key
        });
        let subject =
            kernel_times.subject(&recording::Process { key, pid, start, ..Default::default() });
        subject.link = ring.map_or(Link::Closed, Link::Open);
        if matches!(subject.link, Link::Closed) {
            subject.write_off(NO_RING, &mut self.sink);
        }
    }
}
