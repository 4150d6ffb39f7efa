//! Keeps in touch with the library in each process, and writes the operations that it reports.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf, sync::atomic::Ordering::Relaxed};

use gpuprof_cupti::messages::AGENT_VARIABLE;
use rustc_hash::FxHashMap;

use super::{
    gpus::Gpus,
    install,
    listener::{Handshake, Listener},
    process::{CuptiProcess, CuptiState, Link},
    recent_calls::{RecentCalls, Sample},
};
use crate::{
    capture::{
        host::{shell::Shell, user::as_invoker},
        processes::{Process, Processes},
        sink::RecordBuffer,
        symbolize::ResolvedSample,
        targets::ExtraVariables,
    },
    clock::Clock,
    problem::reason,
    recording::{self, Activity, Record, SECOND, Site},
};

const INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";
const NEVER_LOADED: &str = "it did not load gpuprof's library, or that could not reach gpuprof; its \
    environment must keep CUDA_INJECTION64_PATH and GPUPROF_AGENT, and it must share gpuprof's files and network";
const NO_RING: &str =
    "it could not share 16 MiB of memory with gpuprof; raise its `ulimit -f` or `-v`";

pub struct Cupti {
    library: PathBuf,
    listener: Listener,
    /// Each waits until the events up to its arrival have been read, which tell who sent it.
    handshakes: Vec<(u64, Handshake)>,
    clock: Clock,
    sample_period: u64,
    has_probes: bool,
    /// By process key.
    by_key: FxHashMap<u32, CuptiProcess>,
    gpus: Gpus,
    next_trim: u64,
}

impl Cupti {
    /// Fails with the reason, and what would help.
    pub fn prepare(clock: Clock, sample_period: u64, has_probes: bool) -> Result<Self, String> {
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
        Ok(Self {
            library,
            listener,
            handshakes: Vec::new(),
            clock,
            sample_period,
            has_probes,
            by_key: FxHashMap::default(),
            gpus: Gpus::default(),
            next_trim: 0,
        })
    }

    pub fn extra_variables(&self) -> ExtraVariables {
        let agent = OsStr::from_bytes(AGENT_VARIABLE.to_bytes());
        vec![
            (INJECTION_VARIABLE.into(), self.library.clone().into()),
            (agent.into(), self.listener.address().into()),
        ]
    }

    /// Asks the libraries to hand over what they have and stop. Returns whether all have.
    pub fn stop(&self) -> bool {
        for measured in self.by_key.values() {
            if let Link::Open(ring) = &measured.link {
                ring.should_stop.store(1, Relaxed);
            }
        }
        !self.by_key.values().any(CuptiProcess::is_measuring)
    }

    fn entry(&mut self, process: &recording::Process) -> &mut CuptiProcess {
        self.by_key.entry(process.key).or_insert_with(|| CuptiProcess::new(process))
    }

    /// Takes a record from NVML.
    pub fn add_reading(&mut self, record: &Record, processes: &Processes) {
        self.gpus.add_reading(record);
        if let Record::ProcessReading(reading) = record
            && let Some(process) = processes.get(reading.pid)
            && reading.busy_percent.is_some_and(|percent| percent > 0)
        {
            self.entry(&process.record).busy_at = Some(reading.time);
        }
    }

    /// A probe has seen a call start.
    pub fn called(&mut self, process: &mut Process, tid: u32, site: &Site, time: u64) {
        if site.activity != Activity::Query {
            self.entry(&process.record).has_launched |= site.activity == Activity::Launch;
            self.with_calls_of(process, tid, |calls| calls.called(site, time));
        }
    }

    pub fn returned(&mut self, process: &mut Process, tid: u32, has_succeeded: bool, time: u64) {
        self.with_calls_of(process, tid, |calls| calls.returned(time, has_succeeded));
    }

    pub fn sampled(
        &mut self,
        process: &mut Process,
        tid: u32,
        seen: &ResolvedSample,
        is_asleep: bool,
    ) {
        // Such a sample would only hide its neighbours.
        let is_unread = seen.python.damage.is_some() && seen.python.stack.depth() == 1;
        if !is_unread {
            let stack = seen.python.stack.clone();
            let is_in_backward = seen.python.is_in_backward;
            let sample = Sample { time: seen.time, stack, is_asleep, is_in_backward };
            self.with_calls_of(process, tid, |calls| calls.sampled(sample));
        }
    }

    fn with_calls_of(
        &mut self,
        process: &mut Process,
        tid: u32,
        add: impl FnOnce(&mut RecentCalls),
    ) {
        let memory = process.memory();
        let pid = process.record.pid;
        let Some(thread) = process.threads.get_mut(&tid) else { return };
        add(self.entry(&process.record).histories.of_thread(thread.record.key, || {
            let pointer = thread.pointer(pid, &memory);
            RecentCalls::new(pid, &thread.record, pointer)
        }));
    }

    /// The handshakes that had come by `reached`, or with `is_last` all. Pass each to [`Self::welcome`].
    pub fn take_handshakes(&mut self, reached: u64, is_last: bool) -> Vec<Handshake> {
        let arrived = self.listener.take();
        let now = self.clock.now();
        self.handshakes.extend(arrived.into_iter().map(|handshake| (now, handshake)));
        // However far behind the events we are, those that wait must not take us for dead.
        for ring in self.handshakes.iter().filter_map(|(_, handshake)| handshake.ring.as_ref()) {
            ring.heartbeat.fetch_add(1, Relaxed);
        }
        let due = self.handshakes.extract_if(.., |(time, _)| is_last || *time <= reached);
        due.map(|(_, handshake)| handshake).collect()
    }

    /// Starts to read the ring that a process has offered.
    pub fn welcome(
        &mut self,
        handshake: Handshake,
        processes: &Processes,
        sink: &mut RecordBuffer,
    ) {
        let Handshake { pid, ring, .. } = handshake;
        if let Some(process) = processes.get(pid) {
            self.entry(&process.record);
        }
        // It may have ended since, or have become another program.
        let candidates = self.by_key.values();
        let candidates =
            candidates.filter(|known| known.pid == pid && matches!(known.link, Link::Silent));
        let likeliest = candidates.max_by_key(|known| (known.uses_gpu(), known.key));
        let start = self.clock.now();
        let key = likeliest.map(|known| known.key).unwrap_or_else(|| {
            let key = sink.new_key();
            let unseen =
                recording::Process { key, pid, start, end: Some(start), ..Default::default() };
            sink.push(Record::Process(unseen));
            key
        });
        let measured = self.entry(&recording::Process { key, pid, start, ..Default::default() });
        measured.link = ring.map_or(Link::Closed, Link::Open);
        if matches!(measured.link, Link::Closed) {
            measured.mark_unmeasured(NO_RING, sink);
        }
    }

    /// Writes the operations of calls up to `reached`, or with `is_last` all that there are. Returns
    /// PIDs, each with a time by which all that it had launched is done.
    pub fn write_operations(
        &mut self,
        reached: u64,
        is_last: bool,
        processes: &Processes,
        uuid_of: &dyn Fn(u32, u32) -> Option<String>,
        sink: &mut RecordBuffer,
    ) -> Vec<(u32, u64)> {
        let &mut Self { clock, sample_period, has_probes, .. } = self;
        let gpus = &mut self.gpus;
        let mut context =
            CuptiState { sink, gpus, uuid_of, clock, reached, sample_period, has_probes };
        let is_trimming = reached >= self.next_trim;
        if is_trimming {
            self.next_trim = reached + SECOND;
        }
        let mut done = Vec::new();
        self.by_key.retain(|&key, measured| {
            if self.handshakes.iter().any(|(_, handshake)| handshake.pid == measured.pid) {
                return true;
            }
            let process = processes.get(measured.pid).filter(|process| process.record.key == key);
            let is_over = is_last || process.is_none();
            measured.catch_up(process, is_over, &mut context);
            if is_over && measured.uses_gpu() && matches!(measured.link, Link::Silent) {
                measured.mark_unmeasured(NEVER_LOADED, context.sink);
            } else if let Some(process) = process.filter(|_| is_trimming) {
                measured.trim(process, &mut context);
            }
            let done_until = measured.done_until(reached).filter(|_| !is_over);
            done.extend(done_until.map(|time| (measured.pid, time)));
            !is_over
        });
        done
    }
}
