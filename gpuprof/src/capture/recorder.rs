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
    time::{MissedTickBehavior, interval},
};

use super::{
    bpf::{Bpf, Events},
    job::Job,
};
use crate::{
    clock,
    device::Monitor,
    recording::{Checkpoint, Record, SECOND, Segment},
};

const POLL_PERIOD: Duration = Duration::from_millis(25);

pub struct Recorder {
    job: Job,
    events: AsyncFd<Events>,
}

impl Recorder {
    /// Loads the eBPF program, and starts the clock. It watches nothing yet.
    pub fn new(sample_rate: u32) -> Result<Self> {
        let sample_period = SECOND / u64::from(sample_rate);
        let (bpf, events) = Bpf::start(sample_period)?;
        let mut job = Job::new(bpf, sample_period);
        job.ledger.push(Record::Segment(Segment {
            start: 0,
            unix_origin: job.clock.unix_origin,
            host: nix::sys::utsname::uname()?.nodename().to_string_lossy().into(),
            recorder: env!("CARGO_PKG_VERSION").into(),
            sample_rate,
        }));
        if !job.bpf.sees_returns() {
            job.ledger.note(
                "waits for the GPU show as CPU time: on this kernel, timing CUDA calls could kill \
                 jobs in containers; Linux 6.12.14 and 6.13.3 fixed that"
                    .into(),
            );
        }
        // SAFETY: `Events` owns its descriptor, and never changes it.
        let events = unsafe { AsyncFd::register_with_interest(events, Interest::READABLE) };
        Ok(Self { job, events: events.map_err(io::Error::from)? })
    }

    /// Watches running processes, with their descendants.
    pub fn attach(&mut self, pids: &[u32]) -> Result<()> {
        self.job.attach(pids)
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
        let mut poll = interval(POLL_PERIOD);
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut stop = std::pin::pin!(stop);
        let mut next_checkpoint = 0;

        while !self.job.has_ended() {
            tokio::select! {
                biased;
                () = &mut stop => break,
                ready = self.events.readable() => ready?.clear_ready(),
                _ = poll.tick() => {}
            }
            let now = self.drain();
            self.job.inspect_changes();
            if now >= next_checkpoint {
                next_checkpoint = now + SECOND - now % SECOND;
                self.job.reap();
                output(&self.checkpoint(now, monitor.take(), false)?)?;
            }
        }

        let now = self.drain();
        self.job.close(now);
        output(&self.checkpoint(now, monitor.stop(), true)?)
    }

    /// Takes the probes off.
    pub fn detach(self) {
        self.job.bpf.stop();
    }

    /// Handles the events up to now, and returns that time.
    fn drain(&mut self) -> u64 {
        let now = clock::monotonic();
        self.events.get_mut().drain(now, |header, event| self.job.handle(header, event));
        self.job.bpf.flush_log();
        self.job.clock.at_monotonic(now)
    }

    fn checkpoint(
        &mut self,
        time: u64,
        readings: Vec<Record>,
        is_last: bool,
    ) -> Result<Vec<Record>> {
        self.job.settle(time)?;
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
