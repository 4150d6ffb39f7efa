//! Estimates whose work kept each GPU busy, and what the job was doing while it idled.
//!
//! NVML says only how busy a GPU lately was, and roughly for which process. Each interval's busy
//! time is shared among processes as NVML says, then among their lines by count of launches.
//! A launch says nothing of its kernel's length, so all of this is an estimate.

mod condition;
mod device;
mod history;
mod idle;

use std::collections::{BTreeMap, BTreeSet};

pub use device::Gpu;
use history::Queue;
use idle::Threads;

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
    threads: Threads,
    /// Whether NVML has named a process of the job at all, and whether in a share of the load.
    /// Some drivers give the host's PIDs inside a container, for one or for both.
    job_was_named: bool,
    job_was_credited: bool,
}

/// Busy time by process and by place in its queue, with one of the intervals that it is from. Each
/// launch has a part in several intervals, and charging it once for all is far quicker.
type Debts = BTreeMap<(u32, Certainty), (Period, Vec<u64>)>;

enum Owner {
    Job(u32, Certainty),
    Others,
    Unknown,
}

impl Estimator {
    pub fn add(&mut self, record: &Record, names: &Names) {
        let Evidence { queues, threads, .. } = &mut self.evidence;
        let process_of = |thread| names.threads.get(&thread).map_or(0, |thread| thread.process);
        match record {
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
            Record::Sum(sum) if sum.site.activity == Activity::Launch && sum.detail.status == 0 => {
                queues.entry(process_of(sum.site.thread)).or_default().launched(sum);
            }
            Record::Sum(sum) if sum.site.activity.is_state() => {
                if !self.leaves_idleness_whole {
                    threads.add_sum(sum);
                }
                if sum.site.activity == Activity::WaitingForGpu {
                    queues
                        .entry(process_of(sum.site.thread))
                        .or_default()
                        .waited(&sum.site, sum.last);
                }
            }
            Record::Wait(wait) => {
                if !self.leaves_idleness_whole {
                    threads.add_wait(wait);
                }
                if let (Activity::WaitingForGpu, Some(end)) = (wait.site.activity, wait.end) {
                    queues.entry(process_of(wait.site.thread)).or_default().waited(&wait.site, end);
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
            queue.locate(|context| names.device_of(process, (context, None)).map(|it| it.index));
        }
        for gpu in self.gpus.values_mut() {
            let mut debts = Debts::new();
            while let Some((interval, percent)) =
                gpu.pending.pop_front_if(|next| next.0.end <= time)
            {
                let length = interval.end - interval.start;
                let busy = length * u64::from(percent) / 100;
                if busy > 0 {
                    self.evidence.share_busy(gpu, interval, busy, &mut debts, names);
                }
                if busy < length {
                    self.evidence.share_idle(gpu, interval, length - busy, names);
                }
            }
            self.evidence.pay(gpu, debts);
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
    fn share_busy(
        &self,
        gpu: &mut Gpu,
        interval: Period,
        busy: u64,
        debts: &mut Debts,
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
            let queue = self.queues.get(&process);
            let running = queue.map(|it| it.running(period, gpu.device.index)).unwrap_or_default();
            let Some(queue) = queue.filter(|_| running.iter().any(|&(_, count)| count > 0)) else {
                let share = Share::Job { process, line: None, certainty, is_any_gpus: true };
                gpu.charge(share, interval, time);
                continue;
            };
            gpu.busy_for.insert(process);
            if !gpu.estimate.needs_only_total(interval) {
                let share = |(index, time)| (queue.share(index, process, certainty), time);
                gpu.estimate.charge_all(interval, split(time, running).map(share));
                continue;
            }
            let (_, owed) = debts.entry((process, certainty)).or_insert((interval, Vec::new()));
            owed.resize(owed.len().max(running[0].0 + 1), 0);
            split(time, running).for_each(|(index, time)| owed[index] += time);
        }
    }

    fn pay(&self, gpu: &mut Gpu, debts: Debts) {
        for ((process, certainty), (interval, owed)) in debts {
            let queue = &self.queues[&process];
            let share = |(index, time)| (queue.share(index, process, certainty), time);
            let owed = owed.into_iter().enumerate().filter(|&(_, time)| time > 0);
            gpu.estimate.charge_all(interval, owed.map(share));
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
