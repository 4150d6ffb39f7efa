//! Estimates whose work kept each GPU busy, and what the job was doing while it idled.
//!
//! NVML says only how busy a GPU lately was, and roughly for which process. Each interval's busy
//! time is shared among processes as NVML says, then among their lines by count of launches.
//! A launch says nothing of its kernel's length, so all of this is an estimate.

mod device;
mod history;

use std::collections::BTreeMap;

pub use device::{Certainty, Gpu, Share};
use history::{Period, Queue, Threads};

use super::names::Names;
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
    evidence: Evidence,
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
            Record::DeviceReading(reading) => self.gpu(reading.device).read(reading),
            Record::ProcessReading(reading) => self.sighted(reading, names),
            Record::Sum(sum) if sum.site.activity == Activity::Launch => {
                queues.entry(process_of(sum.site.thread)).or_default().launched(sum);
            }
            Record::Sum(sum) if sum.site.activity.is_state() => {
                threads.add_sum(sum);
                if sum.site.activity == Activity::WaitingForGpu {
                    queues
                        .entry(process_of(sum.site.thread))
                        .or_default()
                        .waited(&sum.site, sum.last);
                }
            }
            Record::Wait(wait) => {
                threads.add_wait(wait);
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
    }

    fn gpu(&mut self, index: u32) -> &mut Gpu {
        self.gpus.entry(index).or_default()
    }

    fn sighted(&mut self, reading: &ProcessReading, names: &Names) {
        let gpu = self.gpus.entry(reading.device).or_default();
        gpu.sightings.push(reading.clone());
        let Some(key) = job_process(names, reading) else { return };
        gpu.users.insert(key);
        if let Some(bytes) = reading.used_bytes {
            let peak = gpu.peak_job_bytes.entry(key).or_default();
            *peak = bytes.max(*peak);
        }
        self.evidence.job_was_named = true;
        self.evidence.job_was_credited |= reading.busy_percent.is_some();
    }

    /// Shares out the intervals that end by `time`, and forgets what only they needed.
    fn settle(&mut self, time: u64, names: &Names) {
        let horizon = time.saturating_sub(2 * FAR);
        for gpu in self.gpus.values_mut() {
            while let Some((interval, percent)) =
                gpu.pending.pop_front_if(|next| next.0.end <= time)
            {
                let length = interval.end - interval.start;
                let busy = length * u64::from(percent) / 100;
                let period = Period { start: interval.start.saturating_sub(LAG), ..interval };
                if busy > 0 {
                    self.evidence.share_busy(gpu, period, busy, names);
                }
                if busy < length {
                    self.evidence.share_idle(gpu, period, length - busy, names);
                }
            }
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
    fn share_busy(&self, gpu: &mut Gpu, period: Period, busy: u64, names: &Names) {
        for (owner, time) in split(busy, self.owners(gpu, period, names)) {
            let (process, certainty) = match owner {
                Owner::Job(process, certainty) => (process, certainty),
                Owner::Others => {
                    gpu.charge(Share::Others, time);
                    continue;
                }
                Owner::Unknown => {
                    gpu.charge(Share::Unknown, time);
                    continue;
                }
            };
            let lines =
                self.queues.get(&process).map(|queue| queue.lines(period)).unwrap_or_default();
            let lines =
                lines.into_iter().map(|(line, count)| (Some(line.clone()), count)).collect();
            for (line, time) in split(time, or_else(lines, None)) {
                gpu.charge(Share::Job { process, line, certainty }, time);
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
        let active = self.queues.iter().filter(|(_, queue)| queue.is_active(period));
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
            let is_listed =
                self.job_was_named && holders.iter().any(|holder| holder.pid == share.pid);
            match job_process(names, share) {
                Some(key) => owners.push((Owner::Job(key, Certainty::Named), weight * 1000)),
                None if self.job_was_credited || is_listed || suspects.is_empty() => {
                    owners.push((Owner::Others, weight * 1000));
                }
                None => owners.extend(blame(Certainty::MayIncludeOthers, weight)),
            }
        }
        if shares.is_empty() {
            let ours = holders.iter().filter(|holder| job_process(names, holder).is_some()).count();
            let is_alone = ours > 0 && ours == holders.len();
            owners.extend(blame(
                if is_alone { Certainty::Named } else { Certainty::MayIncludeOthers },
                1,
            ));
            if owners.is_empty() && ours == 0 && !holders.is_empty() {
                owners.push((Owner::Others, 1));
            }
        }
        or_else(owners, Owner::Unknown)
    }

    fn share_idle(&self, gpu: &mut Gpu, period: Period, idle: u64, names: &Names) {
        let feeds = |process: &u32| !self.job_was_named || gpu.users.contains(process);
        let queues = self.queues.iter().filter(|(process, _)| feeds(process));
        let mut feeders = BTreeMap::<u32, u64>::new();
        for (thread, launches) in queues.flat_map(|(_, queue)| queue.feeders()) {
            let total = feeders.entry(thread).or_default();
            *total = total.saturating_add(launches);
        }
        // Until its first launch, a job is on its way there in a main thread.
        let main_threads = |wanted: &dyn Fn(&crate::recording::Process) -> bool| {
            let is_wanted = |&thread: &u32| {
                names.is_main_thread(thread)
                    && names.owner(thread).is_some_and(|owner| wanted(owner.0))
            };
            self.threads.doings(
                &self.threads.keys().filter(is_wanted).map(|thread| (thread, 1)).collect(),
                period,
            )
        };
        let mut doings = self.threads.doings(&feeders, period);
        if doings.is_empty() {
            doings = main_threads(&|process| gpu.users.contains(&process.key));
        }
        if doings.is_empty() {
            doings = main_threads(&|process| !process.python.is_empty());
        }
        let doings = doings.into_iter().map(|(site, time)| (Some(site.clone()), time)).collect();
        for (site, time) in split(idle, or_else(doings, None)) {
            gpu.charge(Share::Idle(site), time);
        }
    }
}

/// The key of the job's process that NVML means, if it means one.
fn job_process(names: &Names, reading: &ProcessReading) -> Option<u32> {
    let process = names.with_pid(reading.pid)?;
    process.end.is_none_or(|end| reading.time <= end.saturating_add(FAR)).then_some(process.key)
}

fn or_else<T>(weighted: Vec<(T, u64)>, fallback: T) -> Vec<(T, u64)> {
    if weighted.iter().any(|&(_, weight)| weight > 0) { weighted } else { vec![(fallback, 1)] }
}

/// Divides `amount` by weight, so that the parts add up to it exactly.
fn split<T>(amount: u64, weighted: Vec<(T, u64)>) -> impl Iterator<Item = (T, u64)> {
    let total: u128 = weighted.iter().map(|&(_, weight)| u128::from(weight)).sum();
    let (mut seen, mut given) = (0, 0);
    weighted.into_iter().filter_map(move |(item, weight)| {
        seen += u128::from(weight);
        let due = (u128::from(amount) * seen).checked_div(total)? as u64;
        let part = due - std::mem::replace(&mut given, due);
        (part > 0).then_some((item, part))
    })
}
