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

use super::{job::Job, poller::Poller, probes::Probes};
use crate::{
    access,
    capture::{
        bpf::{Bpf, Events},
        cupti::Cupti,
        host::{host_name, shell::Shell},
        source::Sources,
        targets::{ExtraVariables, Targets},
    },
    clock,
    native::KernelSymbols,
    nvml::Monitor,
    proc::read_status,
    recording::{self, Checkpoint, MILLISECOND, Record, SECOND, Segment, Topic},
    secrets::Masking,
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

pub struct Session {
    job: Job,
    source: Source,
    period: Duration,
    /// How many events other than samples have come since the last look.
    busy_events: u64,
    targets: Targets,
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
    pub wants_tensors: bool,
    pub masking: Masking,
    /// The share of each thread's time that gpuprof may take, if there is a limit.
    pub budget: Option<f64>,
}

impl Session {
    /// Loads the eBPF program if it is wanted and allowed, and starts the clock. It watches nothing yet.
    pub fn new(options: Options) -> Result<Self> {
        let Options {
            sample_rate,
            wants_ebpf,
            wants_kernel_times,
            wants_source,
            masking,
            budget,
            ..
        } = options;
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

        let has_probes = bpf.is_some();
        let mut job = Job::new(bpf.map(Probes::new), masking, budget);
        if !options.wants_tensors {
            job.leave_out_tensors();
        }
        job.pipeline.symbolizer.kernel = kernel;
        job.sources = wants_source.then(|| Sources::new(masking));
        job.pipeline.sink.push(Record::Segment(Segment {
            start: 0,
            unix_origin: job.clock.unix_origin,
            host: host_name(),
            recorder: env!("CARGO_PKG_VERSION").into(),
            sample_rate,
            has_operations: wants_kernel_times,
            follows_pytorch: has_probes,
        }));
        let mut warnings = Vec::new();
        if let Some(text) = why_not.map(|why| format!("no eBPF ({why}). {WITHOUT_EBPF}")) {
            warnings.extend(wants_ebpf.then(|| text.clone()));
            job.pipeline.sink.note_on(Topic::NoEbpf, text);
        }
        match wants_kernel_times
            .then(|| Cupti::prepare(job.clock, sample_period, has_probes))
            .transpose()
        {
            Ok(cupti) => job.pipeline.cupti = cupti,
            Err(why) => {
                let text = format!("no kernels are measured, so GPU time is estimated: {why}");
                warnings.push(text.clone());
                job.pipeline.sink.note_on(Topic::NotMeasured, text);
            }
        }
        if let Some(problem) = job.probes.as_ref().and_then(|probes| probes.bpf.why_no_returns()) {
            job.pipeline.driver.misses_returns = true;
            job.pipeline.sink.note(format!(
                "waits for the GPU show as CPU time, and allocations, errors and looked-up kernel \
                 names are missing: {}; try: {}",
                problem.cause, problem.fix
            ));
        }
        Ok(Self { job, source, period, busy_events: 0, targets: Targets::default(), warnings })
    }

    /// Watches running processes, with their descendants. Returns each, with its number of threads.
    pub fn attach(&mut self, targets: Targets) -> Result<Vec<(recording::Process, usize)>> {
        for caveat in targets.gpu_users.iter().flat_map(|users| &users.caveats) {
            self.job.pipeline.sink.note(caveat.clone());
        }
        self.job.attach(targets.roots())?;
        if let Source::Polling(poller) = &mut self.source {
            // It knows orphans by their parents, which may be gone by the first tick.
            poller.poll(&mut self.job)?;
        }
        self.targets = targets;
        let processes = self.job.processes.iter();
        let mut attached: Vec<_> =
            processes.map(|process| (process.record.clone(), process.threads.len())).collect();
        attached.sort_by_key(|(process, _)| process.key);
        Ok(attached)
    }

    /// Watches the child that `start` has the process `launcher` make, and returns its PID.
    pub fn launch(
        &mut self,
        launcher: u32,
        start: impl FnOnce(ExtraVariables) -> io::Result<u32>,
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
        let mut next_search = 0;
        let mut is_hurried = false;

        while !self.job.processes.have_all_ended() {
            let windows = self.job.pipeline.overhead.windows.as_ref();
            let to_edge =
                windows.map(|windows| windows.next_edge.saturating_sub(self.job.clock.now()));
            tokio::select! {
                biased;
                () = &mut stop => break,
                burst = self.source.burst() => burst?,
                _ = tick.tick() => {}
                () = sleep(HURRIED_PERIOD), if is_hurried => {}
                () = sleep(Duration::from_nanos(to_edge.unwrap_or(0))), if to_edge.is_some() => {}
            }
            // First, since the driver's version says how to read some of the events.
            self.add_readings(monitor.take(), true)?;
            if let Some((edge, monotonic)) = self.job.make_window_edge() {
                self.catch_up_fully(monotonic)?;
                let time = self.job.clock.at_monotonic(monotonic);
                self.job.pipeline.cross_window_edge(edge, time, &self.job.processes);
            }
            let now = self.catch_up()?;
            self.job.keep_to_budget(now);
            self.job.read_operations(now, false)?;
            self.job.inspect_changes();
            let has_probes = self.job.probes.is_some();
            is_hurried = has_probes && self.job.processes.is_hurried(self.job.clock.now());
            if now >= next_search || self.job.processes.have_all_ended() {
                next_search = now + CGROUP_PERIOD;
                self.targets
                    .joiners()
                    .into_iter()
                    .try_for_each(|pid| self.job.adopt_if_new(pid))?;
            }
            if now >= next_checkpoint {
                next_checkpoint = now + SECOND - now % SECOND;
                self.job.checkpoint(now)?;
                output(&self.take_records(now, false)?)?;
            }
            if has_probes && self.job.pipeline.cupti.is_none() {
                let is_calm = std::mem::take(&mut self.busy_events) < CALM_EVENTS
                    && !self.job.processes.awaits_names();
                let behind = Duration::from_nanos(self.job.clock.now().saturating_sub(now));
                let period = if is_calm { CALM_PERIOD } else { self.period };
                tick.reset_after(period.saturating_sub(behind));
            }
            // Signals and timers are only noticed between polls of this task.
            tokio::task::yield_now().await;
        }

        let now = self.catch_up_at_end().await?;
        self.job.close(now);
        self.add_readings(monitor.stop(), false)?;
        if let Some(users) = self.targets.gpu_users.take() {
            users.conclude(&mut self.job.pipeline.sink);
        }
        self.job.read_operations(now, true)?;
        output(&self.take_records(now, true)?)
    }

    /// Takes NVML's records. If `may_attach`, `--all-gpu` attaches to the new processes that they show.
    fn add_readings(&mut self, readings: Vec<Record>, may_attach: bool) -> Result<()> {
        let job = &mut self.job;
        let has_news = !readings.is_empty() || !may_attach;
        if let Some(users) = self.targets.gpu_users.as_mut().filter(|_| has_news) {
            let mut new = users.add_readings(&readings, &mut job.pipeline.sink);
            new.retain(|&pid| may_attach && !job.processes.contains(pid));
            job.attach(new.clone())?;
            new.retain(|&pid| job.processes.contains(pid));
            users.mark_recorded(job.processes.pids(), &new);
        }
        readings.into_iter().for_each(|record| job.add_reading(record));
        Ok(())
    }

    /// Takes the probes off.
    pub fn detach(mut self) {
        if let Some(probes) = self.job.probes.take() {
            probes.bpf.stop();
        }
        // Freeing its many stacks one by one would only delay the exit.
        std::mem::forget(self.job.pipeline.symbolizer);
        std::mem::forget(self.job.pipeline.driver.stubs);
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
            self.busy_events += u64::from(header.time != 0 && header.kind != kind::SAMPLE);
            self.job.handle(header, event);
        });
        self.job.probes.iter_mut().for_each(|probes| probes.bpf.flush_log());
        let now = self.job.clock.at_monotonic(reached);
        self.job.review_drops(now)?;
        Ok(now)
    }

    /// However long the backlog is.
    fn catch_up_fully(&mut self, monotonic: u64) -> Result<u64> {
        loop {
            let reached = self.catch_up_to(monotonic)?;
            if reached >= self.job.clock.at_monotonic(monotonic) {
                return Ok(reached);
            }
        }
    }

    /// Takes all events so far, once the libraries in the job have stopped measuring.
    async fn catch_up_at_end(&mut self) -> Result<u64> {
        let deadline = self.job.clock.now() + HANDOVER;
        loop {
            let has_stopped = self.job.pipeline.cupti.as_ref().is_none_or(Cupti::stop);
            let now = self.catch_up_fully(clock::monotonic())?;
            if has_stopped || self.job.processes.have_all_ended() || self.job.clock.now() > deadline
            {
                return Ok(now);
            }
            sleep(self.period.min(DRAIN_PERIOD)).await;
        }
    }

    /// The records since the last call, ending in a checkpoint.
    fn take_records(&mut self, time: u64, is_last: bool) -> Result<Vec<Record>> {
        let mut records = self.job.take_records(time, is_last);
        let pipeline = &self.job.pipeline;
        let usage = getrusage(UsageWho::RUSAGE_SELF)?;
        records.push(Record::Checkpoint(Checkpoint {
            time,
            is_last,
            agent_cpu: (usage.user_time() + usage.system_time()).num_nanoseconds() as u64
                + access::helpers_cpu_time().as_nanos() as u64,
            agent_peak_bytes: own_peak_bytes().unwrap_or(0),
            cost: self
                .job
                .probes
                .as_ref()
                .map(|_| pipeline.overhead.cost(time, pipeline.sink.cost)),
        }));
        Ok(records)
    }
}

/// Not `ru_maxrss`, which starts at the peak of whatever started us.
fn own_peak_bytes() -> Option<u64> {
    Some(read_status("self")?.vmhwm? * 1024)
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
