//! The event loop.

use std::{ffi::OsString, io, time::Duration};

use anyhow::Result;
use nix::sys::{
    resource::{UsageWho, getrusage},
    signal::Signal,
    time::TimeValLike,
};
use tokio::{
    io::{Interest, unix::AsyncFd},
    process::Child,
    time::{MissedTickBehavior, interval, sleep},
};

use super::{
    Cgroup, Targets,
    bpf::{Bpf, Events},
    job::Job,
    poller::Poller,
};
use crate::{
    clock,
    device::Monitor,
    native::KernelSymbols,
    recording::{self, Checkpoint, MILLISECOND, Record, SECOND, Segment, Topic},
};

const DRAIN_PERIOD: Duration = Duration::from_millis(25);
const HURRIED_PERIOD: Duration = Duration::from_millis(1);
/// How often a cgroup is checked for processes that were put into it from outside.
const CGROUP_PERIOD: u64 = 100 * MILLISECOND;
const WITHOUT_EBPF: &str = "Waits are sampled, not measured. Missing are CUDA calls, ioctls, the native \
    frames of running threads, and threads or processes shorter than 50 ms. Spinning for the GPU shows as CPU time";

enum Source {
    Probes(AsyncFd<Events>),
    Polling(Poller),
}

pub struct Recorder {
    job: Job,
    source: Source,
    period: Duration,
    cgroup: Option<Cgroup>,
    /// What is lacking for want of eBPF, and why.
    pub shortfall: Option<String>,
}

impl Recorder {
    /// Loads the eBPF program if it is wanted and allowed, and starts the clock. It watches nothing yet.
    pub fn new(sample_rate: u32, wants_ebpf: bool) -> Result<Self> {
        let sample_period = SECOND / u64::from(sample_rate);
        let kernel =
            if wants_ebpf { KernelSymbols::start_reading() } else { KernelSymbols::default() };
        let (bpf, source, why_not) = match wants_ebpf.then(|| Bpf::start(sample_period)) {
            Some(Ok((bpf, events))) => {
                // SAFETY: `Events` owns its descriptor, and never changes it.
                let events = unsafe { AsyncFd::register_with_interest(events, Interest::READABLE) };
                (Some(bpf), Source::Probes(events.map_err(io::Error::from)?), None)
            }
            Some(Err(problem)) => {
                let why = format!("{}; try: {}", problem.cause, problem.fix);
                (None, Source::Polling(Poller::default()), Some(why))
            }
            None => (None, Source::Polling(Poller::default()), Some("--no-ebpf".into())),
        };
        let period = if bpf.is_some() { DRAIN_PERIOD } else { Duration::from_nanos(sample_period) };

        let mut job = Job::new(bpf, kernel);
        job.ledger.push(Record::Segment(Segment {
            start: 0,
            unix_origin: job.clock.unix_origin,
            host: nix::sys::utsname::uname()?.nodename().to_string_lossy().into(),
            recorder: env!("CARGO_PKG_VERSION").into(),
            sample_rate,
        }));
        let shortfall = why_not.map(|why| format!("no eBPF ({why}). {WITHOUT_EBPF}"));
        if let Some(text) = &shortfall {
            job.ledger.push(Record::note(Topic::NoEbpf, text.clone()));
        }
        if job.bpf.as_ref().is_some_and(|bpf| !bpf.sees_returns()) {
            job.ledger.note(
                "waits for the GPU show as CPU time: on this kernel, timing CUDA calls could kill \
                 jobs in containers; Linux 6.12.14 and 6.13.3 fixed that"
                    .into(),
            );
        }
        Ok(Self { job, source, period, cgroup: None, shortfall })
    }

    /// Watches running processes, with their descendants. Returns each, with its number of threads.
    pub fn attach(&mut self, targets: Targets) -> Result<Vec<(recording::Process, usize)>> {
        self.job.attach(&targets)?;
        self.cgroup = targets.cgroup;
        let processes = self.job.processes.values();
        let mut attached: Vec<_> =
            processes.map(|process| (process.record.clone(), process.threads.len())).collect();
        attached.sort_by_key(|(process, _)| process.key);
        Ok(attached)
    }

    /// Starts a command, with the `ignored` signals ignored, and watches it.
    pub fn launch(&mut self, command: &[OsString], ignored: Vec<Signal>) -> io::Result<Child> {
        self.job.launch(command, ignored)
    }

    /// Records until the job ends or `stop` does. Once a second, `output` gets a batch of records
    /// that ends in a checkpoint.
    pub async fn run(
        &mut self,
        stop: impl Future<Output = ()>,
        mut output: impl FnMut(&[Record]) -> Result<()>,
    ) -> Result<()> {
        let mut monitor = Monitor::start(self.job.clock)?;
        let mut tick = interval(self.period);
        tick.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut stop = std::pin::pin!(stop);
        let (mut next_checkpoint, mut next_cgroup_look, mut is_hurried) = (0, 0, false);

        while !self.job.has_ended() {
            tokio::select! {
                biased;
                () = &mut stop => break,
                burst = self.source.burst() => burst?,
                _ = tick.tick() => {}
                () = sleep(HURRIED_PERIOD), if is_hurried => {}
            }
            let now = self.catch_up()?;
            is_hurried = self.job.inspect_changes() && self.job.bpf.is_some();
            if now >= next_cgroup_look || self.job.has_ended() {
                next_cgroup_look = now + CGROUP_PERIOD;
                for pid in self.cgroup.iter().flat_map(Cgroup::processes) {
                    self.job.adopt_if_new(pid)?;
                }
            }
            if now >= next_checkpoint {
                next_checkpoint = now + SECOND - now % SECOND;
                self.job.reap();
                self.job.settle(now)?;
                output(&self.checkpoint(now, monitor.take(), false)?)?;
            }
            // Signals and timers are only noticed between polls of this task.
            tokio::task::yield_now().await;
        }

        let now = self.catch_up()?;
        self.job.close(now)?;
        output(&self.checkpoint(now, monitor.stop(), true)?)
    }

    /// Takes the probes off.
    pub fn detach(mut self) {
        if let Some(bpf) = self.job.bpf.take() {
            bpf.stop();
        }
        // Freeing its many stacks one by one would only delay the exit.
        std::mem::forget(self.job.stacks);
    }

    /// Brings the job up to now, or as near as it can quickly, and returns that time.
    fn catch_up(&mut self) -> Result<u64> {
        let events = match &mut self.source {
            Source::Probes(events) => events.get_mut(),
            Source::Polling(poller) => return poller.poll(&mut self.job),
        };
        let reached =
            events.drain(clock::monotonic(), |header, event| self.job.handle(header, event));
        self.job.bpf.iter_mut().for_each(Bpf::flush_log);
        Ok(self.job.clock.at_monotonic(reached))
    }

    fn checkpoint(
        &mut self,
        time: u64,
        readings: Vec<Record>,
        is_last: bool,
    ) -> Result<Vec<Record>> {
        let mut records = self.job.ledger.take(time);
        records.extend(readings);
        let usage = getrusage(UsageWho::RUSAGE_SELF)?;
        records.push(Record::Checkpoint(Checkpoint {
            time,
            is_last,
            agent_cpu: (usage.user_time() + usage.system_time()).num_nanoseconds() as u64,
            agent_peak_bytes: usage.max_rss() as u64 * 1024,
        }));
        Ok(records)
    }
}

impl Source {
    /// Returns when there are events that should not wait for the next tick.
    async fn burst(&self) -> io::Result<()> {
        match self {
            Self::Probes(events) => events.readable().await.map(|mut ready| ready.clear_ready()),
            Self::Polling(_) => std::future::pending().await,
        }
    }
}
