//! What the job has lately done, and the rules by which that explains a GPU's busy and idle time.

use std::collections::BTreeMap;

use super::{
    busy::{self, Load},
    caller::CommonCaller,
    device::Gpu,
    idle::ThreadStates,
    lag::with_lag,
    queue::Queue,
};
use crate::{
    analysis::{
        gpu_time::{Certainty, Share},
        names::Names,
        period::{Period, split, weights_or},
    },
    recording::{Activity, MILLISECOND, Process, ProcessReading, SECOND, Site},
};

/// NVML's readings of processes are taken from this near an interval, or failing that from `FAR`.
const NEAR: u64 = 600 * MILLISECOND;
pub const FAR: u64 = 2 * SECOND;

#[derive(Default)]
pub struct Evidence {
    /// By process key.
    pub queues: BTreeMap<u32, Queue>,
    /// The start of the first segment.
    pub start: Option<u64>,
    pub threads: ThreadStates,
    /// Whether NVML has named a process of the job at all, and whether in a share of the load.
    /// Some drivers give the host's PIDs inside a container, for one or for both.
    pub job_was_named: bool,
    pub job_had_load: bool,
}

/// The job's busy time on one GPU, by process.
pub type Loads = BTreeMap<(u32, Certainty), Vec<Load>>;

enum Owner {
    Job(u32, Certainty),
    Others,
    Unknown,
}

impl Evidence {
    pub fn queue_of(&mut self, thread: u32, names: &Names) -> &mut Queue {
        let process = names.threads.get(&thread).map_or(0, |thread| thread.process);
        let start = self.start.unwrap_or(0);
        self.queues.entry(process).or_insert_with(|| {
            let mut contexts = names.contexts_of(process).peekable();
            let was_seen_to_start = contexts.peek().is_some()
                && contexts.all(|made| made.site.thread != 0 && made.what.start >= start);
            if was_seen_to_start { Queue::default() } else { Queue::after_attach() }
        })
    }

    pub fn attribute_busy(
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

    pub fn charge_loads(&self, gpu: &mut Gpu, loads: Loads) {
        let unseen = Queue::default();
        for ((process, certainty), loads) in loads {
            let work = self.queues.get(&process).unwrap_or(&unseen).on(gpu.device.index);
            for (interval, caller, time) in busy::attribute(&work, &loads) {
                let CommonCaller { stack: line, is_common } = caller;
                let may_be_other_gpu = line.is_none() || work.may_be_elsewhere(interval);
                let share = Share::Job { process, line, is_common, certainty, may_be_other_gpu };
                gpu.charge(share, interval, time);
            }
        }
    }

    pub fn attribute_idle(&self, gpu: &mut Gpu, interval: Period, idle: u64, names: &Names) {
        let period = with_lag(interval);
        let uses_gpu = |process: &u32| !self.job_was_named || gpu.users.contains(process);
        let queues = self.queues.iter().filter(|(process, _)| uses_gpu(process));
        let mut launching_threads = BTreeMap::<u32, u64>::new();
        for (thread, count) in
            queues.flat_map(|(_, queue)| queue.launching_threads(gpu.device.index))
        {
            let total = launching_threads.entry(thread).or_default();
            *total = total.saturating_add(count);
        }
        // Until its first launch, a job is starting up in a main thread.
        let main_threads = |wanted: &dyn Fn(&Process) -> bool| {
            let owned = |&thread: &u32| names.owner(thread).is_some_and(|owner| wanted(owner.0));
            let states = |is_main| {
                let threads = self.threads.keys().filter(owned);
                let threads = threads.filter(|&thread| names.is_main_thread(thread) == is_main);
                self.threads.states(&threads.map(|thread| (thread, 1)).collect(), period, names)
            };
            let mut found = states(true);
            // The main threads only wait for others. Prefer those of the others that run.
            if found.is_empty() {
                found = states(false);
                let is_running = |(site, _): &(&Site, u64)| site.activity == Activity::Running;
                let running = found.iter().filter(|state| is_running(state)).map(|&(_, time)| time);
                if running.fold(0, u64::saturating_add) > period.length() / 10 {
                    found.retain(is_running);
                }
            }
            found
        };
        let mut states = self.threads.states(&launching_threads, period, names);
        if states.is_empty() {
            states = main_threads(&|process| gpu.users.contains(&process.key));
        }
        if states.is_empty() {
            states = main_threads(&|process| !process.python.is_empty());
        }
        let states = states.into_iter().map(|(site, time)| (Some(site), time)).collect();
        let parts = split(idle, weights_or(states, None));
        gpu.estimate
            .charge_all(interval, parts.map(|(site, time)| (Share::Idle(site.cloned()), time)));
    }

    /// Which processes caused the load in `period`, with weights.
    fn owners(&self, gpu: &Gpu, period: Period, names: &Names) -> Vec<(Owner, u64)> {
        let within = |margin: u64, is_share: bool| -> Vec<&ProcessReading> {
            let times = (period.end.saturating_sub(margin / 2))..=period.end.saturating_add(margin);
            let wanted = |seen: &&ProcessReading| {
                times.contains(&seen.time) && seen.busy_percent.is_some() == is_share
            };
            gpu.process_readings.iter().filter(wanted).collect()
        };
        let holders = within(2 * FAR, false);
        let shares = Some(within(NEAR, true)).filter(|near| !near.is_empty());
        let shares = shares.unwrap_or_else(|| within(FAR, true));

        // The job's processes that may have had work on this GPU.
        let active =
            self.queues.iter().filter(|(_, queue)| queue.is_active(period, gpu.device.index));
        let candidates: Vec<_> = active
            .map(|(&key, _)| key)
            .filter(|key| !self.job_was_named || gpu.users.contains(key))
            .collect();
        let share_among_candidates = |certainty, weight: u64| {
            let each = weight * 1000 / candidates.len().max(1) as u64;
            candidates.iter().map(move |&key| (Owner::Job(key, certainty), each))
        };

        let mut owners = Vec::new();
        for share in &shares {
            let weight = u64::from(share.busy_percent.unwrap_or(0));
            let is_listed = self.job_was_named
                && holders
                    .iter()
                    .any(|holder| (holder.pid, holder.host_pid) == (share.pid, share.host_pid));
            match names.process_of_reading(share) {
                Some(key) => owners.push((Owner::Job(key, Certainty::Named), weight * 1000)),
                None if share.pid == 0 && !self.job_had_load && candidates.is_empty() => {}
                // It may be an MPS server under another name, working for the job.
                None if gpu.device.serves_mps && !self.job_had_load => {
                    owners.extend(share_among_candidates(Certainty::MayIncludeOthers, weight));
                }
                None if self.job_had_load || is_listed || candidates.is_empty() => {
                    owners.push((Owner::Others, weight * 1000));
                }
                None => owners.extend(share_among_candidates(Certainty::MayIncludeOthers, weight)),
            }
        }
        if shares.is_empty() {
            let ours =
                holders.iter().filter(|holder| names.process_of_reading(holder).is_some()).count();
            let is_whole = gpu.device.listing_gaps().next().is_none();
            let is_alone = is_whole && ours > 0 && ours == holders.len();
            owners.extend(share_among_candidates(
                if is_alone { Certainty::Named } else { Certainty::MayIncludeOthers },
                1,
            ));
            let is_absent = ours == 0 && !gpu.device.may_hide_our_processes();
            if owners.is_empty() && is_absent && holders.iter().any(|holder| holder.pid != 0) {
                owners.push((Owner::Others, 1));
            }
        }
        weights_or(owners, Owner::Unknown)
    }
}
