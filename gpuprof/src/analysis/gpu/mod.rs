//! Estimates whose work kept each GPU busy, and what the job was doing while it idled.
//!
//! NVML says only how busy a GPU lately was, and roughly for which process. Each interval's busy
//! time is shared among processes as NVML says. A launch says nothing of its kernel's length, so
//! within a process the time stays on the common caller of all the launches that may have been
//! running, but for what waits prove to belong further down.

mod busy;
mod caller;
mod condition;
mod device;
mod drains;
mod idle;
mod phases;
mod queue;

use std::collections::{BTreeMap, BTreeSet};

use busy::Load;
use caller::Caller;
pub use device::Gpu;
use idle::Threads;
use queue::Queue;

use super::{
    names::Names,
    period::{Period, split},
    series::Scope,
    tower::{Certainty, Share},
};
use crate::recording::{Activity, MILLISECOND, ProcessReading, Record, SECOND};

/// A reading covers NVML's last whole period, most often 1/6 s, so it speaks of up to this long ago.
const LAG: u64 = 350 * MILLISECOND;
/// NVML's word on processes is taken from this near an interval, or failing that from further.
const NEAR: u64 = 600 * MILLISECOND;
const FAR: u64 = 2 * SECOND;

#[derive(Default)]
pub struct Estimator {
    /// By NVML's index.
    pub gpus: BTreeMap<u32, Gpu>,
    pub scope: Scope,
    /// Whether idle time is only added up.
    pub leaves_idleness_whole: bool,
    evidence: Evidence,
    /// The keys of processes and their contexts whose GPUs are not known yet.
    contexts: BTreeSet<(u32, u32)>,
}

#[derive(Default)]
struct Evidence {
    /// By process key.
    queues: BTreeMap<u32, Queue>,
    /// The start of the first segment.
    start: Option<u64>,
    threads: Threads,
    /// Whether NVML has named a process of the job at all, and whether in a share of the load.
    /// Some drivers give the host's PIDs inside a container, for one or for both.
    job_was_named: bool,
    job_was_credited: bool,
}

/// The job's busy time on one GPU, by process.
type Loads = BTreeMap<(u32, Certainty), Vec<Load>>;

enum Owner {
    Job(u32, Certainty),
    Others,
    Unknown,
}

impl Estimator {
    pub fn add(&mut self, record: &Record, names: &Names) {
        let evidence = &mut self.evidence;
        match record {
            Record::Segment(segment) => evidence.start = evidence.start.or(Some(segment.start)),
            Record::Device(device) => self.gpu(device.index).device = device.clone(),
            Record::Context(context) if context.what.status == 0 => {
                self.contexts.insert((context.what.process, context.what.key));
            }
            Record::Operation(operation) => {
                self.gpu(operation.what.device).users.insert(operation.what.process);
            }
            Record::DeviceReading(reading) => {
                let window = self.scope.window;
                self.gpu(reading.device).read(reading, window);
            }
            Record::ProcessReading(reading) => self.sighted(reading, names),
            Record::Sum(sum) if sum.site.activity.is_state() => {
                if !self.leaves_idleness_whole {
                    evidence.threads.add_sum(sum);
                }
                if sum.site.activity == Activity::WaitingForGpu {
                    evidence.queue_of(sum.site.thread, names).waited(&sum.site, sum.last);
                }
            }
            Record::Sum(sum) if Queue::is_changed_by(sum) => {
                evidence.queue_of(sum.site.thread, names).called(sum);
            }
            Record::Wait(wait) => {
                if !self.leaves_idleness_whole {
                    evidence.threads.add_wait(wait);
                }
                if let (Activity::WaitingForGpu, Some(end)) = (wait.site.activity, wait.end) {
                    let period = Period { start: wait.start, end };
                    evidence.queue_of(wait.site.thread, names).waited_long(&wait.site, period);
                }
            }
            Record::Checkpoint(checkpoint) => {
                self.settle(checkpoint.time.saturating_sub(FAR), names)
            }
            _ => {}
        }
    }

    pub fn finish(&mut self, names: &Names) {
        self.settle(u64::MAX, names);
        let mut suspects = self.gpus.values_mut().filter(|gpu| !gpu.busy_for.is_empty());
        if let (Some(only), None) = (suspects.next(), suspects.next()) {
            only.is_presumed = !self.evidence.job_was_named;
        }
        // As on a Jetson without eBPF, where neither NVML nor a launch ties the job to its GPU.
        if let [only] = &mut Vec::from_iter(self.gpus.values_mut())[..]
            && only.device.may_hide_our_processes()
            && only.observed() > 0
        {
            only.is_presumed |= names.processes.values().any(|process| process.has_driver);
        }
    }

    fn gpu(&mut self, index: u32) -> &mut Gpu {
        self.gpus.entry(index).or_insert_with(|| Gpu::new(self.scope))
    }

    fn sighted(&mut self, reading: &ProcessReading, names: &Names) {
        let is_inside = self.scope.window.contains(reading.time);
        let gpu = self.gpu(reading.device);
        gpu.sightings.push(reading.clone());
        let Some(key) = job_process(names, reading) else {
            if is_inside {
                let most = gpu.outsiders.entry(reading.pid).or_default();
                *most = reading.used_bytes.unwrap_or(0).max(*most);
            }
            return;
        };
        gpu.users.insert(key);
        *gpu.credits.entry(key).or_default() += u64::from(reading.busy_percent.unwrap_or(0));
        if let Some(bytes) = reading.used_bytes.filter(|_| is_inside) {
            gpu.add_job_bytes(reading.time, key, bytes);
        }
        self.evidence.job_was_named = true;
        self.evidence.job_was_credited |= reading.busy_percent.is_some();
    }

    /// Shares out the intervals that end by `time`, and forgets what only they needed.
    fn settle(&mut self, time: u64, names: &Names) {
        let horizon = time.saturating_sub(2 * FAR);
        // A context shows that its process uses a GPU, whatever NVML calls that process.
        self.contexts.retain(|&(process, key)| {
            let Some(device) = names.device_of(process, (key, None)) else {
                return true;
            };
            let new = || Gpu::new(self.scope);
            self.gpus.entry(device.index).or_insert_with(new).users.insert(process);
            false
        });
        for (&process, queue) in &mut self.evidence.queues {
            let mut used = Vec::from_iter(self.gpus.values().filter(|gpu| gpu.is_used_by(process)));
            if used.is_empty() {
                used.extend(self.gpus.values());
            }
            let gpu_of = |context| self.gpus.get(&names.device_of(process, (context, None))?.index);
            queue.update(gpu_of, &used);
        }
        for gpu in self.gpus.values_mut() {
            let mut loads = Loads::new();
            while let Some((interval, percent)) =
                gpu.pending.pop_front_if(|next| next.0.end <= time)
            {
                let length = interval.end - interval.start;
                let busy = length * u64::from(percent) / 100;
                if busy > 0 {
                    self.evidence.share_busy(gpu, interval, busy, &mut loads, names);
                }
                if busy < length {
                    self.evidence.share_idle(gpu, interval, length - busy, names);
                }
            }
            self.evidence.charge_loads(gpu, loads);
            while gpu.idle_readings.pop_front_if(|reading| reading.time < horizon).is_some() {}
            gpu.sightings.retain(|sighting| sighting.time >= horizon);
        }
        self.evidence.threads.forget_before(horizon);
        self.evidence.queues.retain(|key, queue| {
            queue.forget_before(horizon);
            names
                .processes
                .get(key)
                .and_then(|process| process.end)
                .is_none_or(|end| end >= horizon)
        });
    }
}

impl Evidence {
    fn queue_of(&mut self, thread: u32, names: &Names) -> &mut Queue {
        let process = names.threads.get(&thread).map_or(0, |thread| thread.process);
        let start = self.start.unwrap_or(0);
        self.queues.entry(process).or_insert_with(|| {
            let mut contexts = names.contexts_of(process).peekable();
            let was_seen_to_start = contexts.peek().is_some()
                && contexts.all(|made| made.site.thread != 0 && made.what.start >= start);
            if was_seen_to_start { Queue::default() } else { Queue::after_attach() }
        })
    }

    fn share_busy(
        &self,
        gpu: &mut Gpu,
        interval: Period,
        busy: u64,
        loads: &mut Loads,
        names: &Names,
    ) {
        let period = with_lag(interval);
        for (owner, time) in split(busy, self.owners(gpu, period, names)) {
            let (process, certainty) = match owner {
                Owner::Job(process, certainty) => (process, certainty),
                Owner::Others => {
                    gpu.charge(Share::Others, interval, time);
                    continue;
                }
                Owner::Unknown => {
                    gpu.charge(Share::Unknown, interval, time);
                    continue;
                }
            };
            let loads = loads.entry((process, certainty)).or_default();
            match loads.last_mut() {
                Some(load) if load.interval == interval => load.own += time,
                _ => loads.push(Load { interval, own: time, all: busy }),
            }
        }
    }

    fn charge_loads(&self, gpu: &mut Gpu, loads: Loads) {
        let unseen = Queue::default();
        for ((process, certainty), loads) in loads {
            let work = self.queues.get(&process).unwrap_or(&unseen).on(gpu.device.index);
            for (interval, caller, time) in busy::share_out(&work, &loads) {
                let Caller { stack: line, is_common } = caller;
                let is_any_gpus = line.is_none() || work.may_be_elsewhere(interval);
                let share = Share::Job { process, line, is_common, certainty, is_any_gpus };
                gpu.charge(share, interval, time);
            }
        }
    }

    /// Whose the load in `period` was, with weights.
    fn owners(&self, gpu: &Gpu, period: Period, names: &Names) -> Vec<(Owner, u64)> {
        let within = |reach: u64, is_share: bool| -> Vec<&ProcessReading> {
            let times = (period.end.saturating_sub(reach / 2))..=period.end.saturating_add(reach);
            let wanted = |seen: &&ProcessReading| {
                times.contains(&seen.time) && seen.busy_percent.is_some() == is_share
            };
            gpu.sightings.iter().filter(wanted).collect()
        };
        let holders = within(2 * FAR, false);
        let shares = Some(within(NEAR, true)).filter(|near| !near.is_empty());
        let shares = shares.unwrap_or_else(|| within(FAR, true));

        // The job's processes that may have had work on this GPU.
        let active =
            self.queues.iter().filter(|(_, queue)| queue.is_active(period, gpu.device.index));
        let suspects: Vec<_> = active
            .map(|(&key, _)| key)
            .filter(|key| !self.job_was_named || gpu.users.contains(key))
            .collect();
        let blame = |certainty, weight: u64| {
            let each = weight * 1000 / suspects.len().max(1) as u64;
            suspects.iter().map(move |&key| (Owner::Job(key, certainty), each))
        };

        let mut owners = Vec::new();
        for share in &shares {
            let weight = u64::from(share.busy_percent.unwrap_or(0));
            let is_listed = self.job_was_named
                && holders
                    .iter()
                    .any(|holder| (holder.pid, holder.host_pid) == (share.pid, share.host_pid));
            match job_process(names, share) {
                Some(key) => owners.push((Owner::Job(key, Certainty::Named), weight * 1000)),
                None if share.pid == 0 && !self.job_was_credited && suspects.is_empty() => {}
                // It may be an MPS server under another name, working for the job.
                None if gpu.device.serves_mps && !self.job_was_credited => {
                    owners.extend(blame(Certainty::MayIncludeOthers, weight));
                }
                None if self.job_was_credited || is_listed || suspects.is_empty() => {
                    owners.push((Owner::Others, weight * 1000));
                }
                None => owners.extend(blame(Certainty::MayIncludeOthers, weight)),
            }
        }
        if shares.is_empty() {
            let ours = holders.iter().filter(|holder| job_process(names, holder).is_some()).count();
            let is_whole = gpu.device.listing_gaps().next().is_none();
            let is_alone = is_whole && ours > 0 && ours == holders.len();
            owners.extend(blame(
                if is_alone { Certainty::Named } else { Certainty::MayIncludeOthers },
                1,
            ));
            let is_absent = ours == 0 && !gpu.device.may_hide_our_processes();
            if owners.is_empty() && is_absent && holders.iter().any(|holder| holder.pid != 0) {
                owners.push((Owner::Others, 1));
            }
        }
        or_else(owners, Owner::Unknown)
    }
}

/// The time that the reading at the end of `interval` may speak of.
fn with_lag(interval: Period) -> Period {
    Period { start: interval.start.saturating_sub(LAG), ..interval }
}

/// The key of the job's process that NVML means, if it means one.
pub fn job_process(names: &Names, reading: &ProcessReading) -> Option<u32> {
    let process = names.with_pid(reading.pid)?;
    process.end.is_none_or(|end| reading.time <= end.saturating_add(FAR)).then_some(process.key)
}

fn or_else<T>(weighted: Vec<(T, u64)>, fallback: T) -> Vec<(T, u64)> {
    if weighted.iter().any(|&(_, weight)| weight > 0) { weighted } else { vec![(fallback, 1)] }
}
