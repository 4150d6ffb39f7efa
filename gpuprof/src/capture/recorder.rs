//! The event loop.

use std::{io, time::Duration};

use anyhow::Result;
use gpuprof_common::events::kind;
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use tokio::{
    io::{Interest, unix::AsyncFd},
    time::{MissedTickBehavior, interval, sleep},
};

use super::{
    Additions, Cgroup, GpuUsers, Masking, Shell, SlurmJob, Targets,
    bpf::{Bpf, Events},
    job::Job,
    kernel_times::KernelTimes,
    poller::Poller,
    ranks::host_name,
    sources::Sources,
};
use crate::{
    access, clock,
    native::KernelSymbols,
    nvml::Monitor,
    recording::{self, Checkpoint, MILLISECOND, Record, SECOND, Segment, Topic},
};

const DRAIN_PERIOD: Duration = Duration::from_millis(25);
/// Each wake-up finds our caches cold, so a job that only yields samples is looked at less often.
const CALM_PERIOD: Duration = Duration::from_millis(100);
const CALM_EVENTS: u64 = 16;
const HURRIED_PERIOD: Duration = Duration::from_millis(1);
/// How often a cgroup or a Slurm job is checked for processes that were put into it from outside.
const CGROUP_PERIOD: u64 = 100 * MILLISECOND;
/// How long the libraries in a job that runs on get to hand over their last records.
const HANDOVER: u64 = 500 * MILLISECOND;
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
    /// How many events other than samples have come since the last look.
    lively_events: u64,
    cgroup: Option<Cgroup>,
    slurm_job: Option<SlurmJob>,
    gpu_users: Option<GpuUsers>,
    /// What was wanted and will be lacking, and why.
    pub warnings: Vec<String>,
}

pub struct Options {
    pub sample_rate: u32,
    pub wants_ebpf: bool,
    /// For a job that is to be launched.
    pub wants_kernel_times: bool,
    /// Whether the lines of source that matter are recorded too.
    pub wants_source: bool,
    pub masking: Masking,
    /// The share of each thread's time that gpuprof may take, if there is a limit.
    pub budget: Option<f64>,
}

impl Recorder {
    /// Loads the eBPF program if it is wanted and allowed, and starts the clock. It watches nothing yet.
    pub fn new(options: Options) -> Result<Self> {
        let Options { sample_rate, wants_ebpf, wants_kernel_times, wants_source, masking, budget } =
            options;
        // Before any limit is raised.
        Shell::get();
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
        job.budget.limit = budget;
        job.commands.masking = masking;
        job.sources = wants_source.then(|| Sources::new(masking));
        job.sink.push(Record::Segment(Segment {
            start: 0,
            unix_origin: job.clock.unix_origin,
            host: host_name(),
            recorder: env!("CARGO_PKG_VERSION").into(),
            sample_rate,
            has_operations: wants_kernel_times,
        }));
        let mut warnings = Vec::new();
        if let Some(text) = why_not.map(|why| format!("no eBPF ({why}). {WITHOUT_EBPF}")) {
            warnings.extend(wants_ebpf.then(|| text.clone()));
            job.sink.note_on(Topic::NoEbpf, text);
        }
        match wants_kernel_times.then(|| KernelTimes::prepare(sample_period)).transpose() {
            Ok(kernel_times) => job.kernel_times = kernel_times,
            Err(why) => {
                let text = format!("no kernels are measured, so GPU time is estimated: {why}");
                warnings.push(text.clone());
                job.sink.note_on(Topic::NotMeasured, text);
            }
        }
        if let Some(problem) = job.bpf.as_ref().and_then(Bpf::why_no_returns) {
            job.sink.note(format!(
                "waits for the GPU show as CPU time, and allocations, errors and looked-up kernel \
                 names are missing: {}; try: {}",
                problem.cause, problem.fix
            ));
        }
        Ok(Self {
            job,
            source,
            period,
            lively_events: 0,
            cgroup: None,
            slurm_job: None,
            gpu_users: None,
            warnings,
        })
    }

    /// Watches running processes, with their descendants. Returns each, with its number of threads.
    pub fn attach(&mut self, targets: Targets) -> Result<Vec<(recording::Process, usize)>> {
        self.job.attach(&targets)?;
        if let Source::Polling(poller) = &mut self.source {
            // It knows orphans by their parents, which may be gone by the first tick.
            poller.poll(&mut self.job)?;
        }
        (self.cgroup, self.gpu_users) = (targets.cgroup, targets.gpu_users);
        self.slurm_job = targets.slurm_job;
        let processes = self.job.processes.values();
        let mut attached: Vec<_> =
            processes.map(|process| (process.record.clone(), process.threads.len())).collect();
        attached.sort_by_key(|(process, _)| process.key);
        Ok(attached)
    }

    /// Watches the child that `start` has the process `launcher` make, and returns its PID.
    pub fn launch(
        &mut self,
        launcher: u32,
        start: impl FnOnce(Additions) -> io::Result<u32>,
    ) -> io::Result<u32> {
        self.job.launch(launcher, start)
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
        let mut next_checkpoint = 0;
        let mut next_cgroup_look = 0;
        let mut is_hurried = false;

        while !self.job.has_ended() {
            let to_edge =
                self.job.budget.next_edge().map(|it| it.saturating_sub(self.job.clock.now()));
            tokio::select! {
                biased;
                () = &mut stop => break,
                burst = self.source.burst() => burst?,
                _ = tick.tick() => {}
                () = sleep(HURRIED_PERIOD), if is_hurried => {}
                () = sleep(Duration::from_nanos(to_edge.unwrap_or(0))), if to_edge.is_some() => {}
            }
            // First, since the driver's version says how to read some of the events.
            let readings = monitor.take();
            if let Some(users) = &mut self.gpu_users {
                users.adopt(&readings, &mut self.job)?;
            }
            readings.into_iter().for_each(|record| self.job.hear(record));
            if let Some(edge) = self.job.make_edge() {
                while self.catch_up_to(edge)? < self.job.clock.at_monotonic(edge) {}
                self.job.cross_edge(self.job.clock.at_monotonic(edge));
            }
            let now = self.catch_up()?;
            self.job.keep_to_budget(now);
            self.job.read_operations(now, false)?;
            is_hurried = self.job.inspect_changes() && self.job.bpf.is_some();
            if now >= next_cgroup_look || self.job.has_ended() {
                next_cgroup_look = now + CGROUP_PERIOD;
                let steps = self.slurm_job.iter_mut().flat_map(SlurmJob::newcomers);
                for pid in self.cgroup.iter().flat_map(Cgroup::processes).chain(steps) {
                    self.job.adopt_if_new(pid)?;
                }
            }
            if now >= next_checkpoint {
                next_checkpoint = now + SECOND - now % SECOND;
                self.job.reap(now);
                self.job.settle(now)?;
                output(&self.checkpoint(now, false)?)?;
            }
            if self.job.bpf.is_some() && self.job.kernel_times.is_none() {
                let is_calm = std::mem::take(&mut self.lively_events) < CALM_EVENTS
                    && !self.job.awaits_names();
                let behind = Duration::from_nanos(self.job.clock.now().saturating_sub(now));
                let period = if is_calm { CALM_PERIOD } else { self.period };
                tick.reset_after(period.saturating_sub(behind));
            }
            // Signals and timers are only noticed between polls of this task.
            tokio::task::yield_now().await;
        }

        let now = self.catch_up_at_end().await?;
        // Finds the stuck processes, for the notes and for taking the probes off.
        self.job.may_move_probes();
        self.job.close(now);
        let readings = monitor.stop();
        if let Some(users) = self.gpu_users.take() {
            users.conclude(&readings, &mut self.job);
        }
        readings.into_iter().for_each(|record| self.job.hear(record));
        self.job.read_operations(now, true)?;
        output(&self.checkpoint(now, true)?)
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
        self.catch_up_to(clock::monotonic())
    }

    fn catch_up_to(&mut self, monotonic: u64) -> Result<u64> {
        let events = match &mut self.source {
            Source::Probes(events) => events.get_mut(),
            Source::Polling(poller) => return poller.poll(&mut self.job),
        };
        let reached = events.drain(monotonic, |header, event| {
            self.lively_events += u64::from(header.time != 0 && header.kind != kind::SAMPLE);
            self.job.handle(header, event);
        });
        self.job.bpf.iter_mut().for_each(Bpf::flush_log);
        let now = self.job.clock.at_monotonic(reached);
        self.job.review_drops(now)?;
        Ok(now)
    }

    /// As [`Self::catch_up`], once the libraries in the job have stopped measuring.
    async fn catch_up_at_end(&mut self) -> Result<u64> {
        let deadline = self.job.clock.now() + HANDOVER;
        loop {
            let has_stopped = self.job.kernel_times.as_ref().is_none_or(KernelTimes::stop);
            let now = self.catch_up()?;
            if has_stopped || self.job.has_ended() || self.job.clock.now() > deadline {
                return Ok(now);
            }
            sleep(self.period.min(DRAIN_PERIOD)).await;
        }
    }

    fn checkpoint(&mut self, time: u64, is_last: bool) -> Result<Vec<Record>> {
        let mut records = self.job.take_records(time, is_last);
        let usage = getrusage(UsageWho::RUSAGE_SELF)?;
        records.push(Record::Checkpoint(Checkpoint {
            time,
            is_last,
            agent_cpu: (usage.user_time() + usage.system_time()).num_nanoseconds() as u64
                + access::helpers_cpu_time().as_nanos() as u64,
            agent_peak_bytes: own_peak_bytes().unwrap_or(0),
            cost: self.job.cost(time),
        }));
        Ok(records)
    }
}

/// Not `ru_maxrss`, which starts at the peak of whatever started us.
fn own_peak_bytes() -> Option<u64> {
    Some(procfs::process::Process::myself().ok()?.status().ok()?.vmhwm? * 1024)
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
