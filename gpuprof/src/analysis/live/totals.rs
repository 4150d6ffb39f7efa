//! What `top` keeps of a profile. Unlike profiles, these can be added up.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    analysis::{
        Profile, Share, View,
        gpu_usage::{gpu_usage, untraced_at_peak},
        prune, unattributed_name,
    },
    recording::{Activity, Frame, Process, Site, Stack, Thread},
};

/// The others rest on measured kernels, which need a launched job, or on estimates, which must
/// not rank lines.
pub const VIEWS: [View; 9] = {
    use View::*;
    [Time, Cpu, Wall, Gil, Launches, Copies, GpuMemory, Ioctls, Tensors]
};
/// What an entry costs beyond its stack, counted in frames. It bounds a table of shallow stacks.
const ENTRY_COST: usize = 30;
const UNTRACED: &str = "unexplained: taken before the attach, or by the driver";

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    /// This and the site's thread are zero where they are not known, or no longer.
    pub process: u32,
    pub site: Site,
    /// A bit for each view that shows it.
    views: u16,
}

impl Key {
    pub fn is_in(&self, view: View) -> bool {
        self.views & bit(view) != 0
    }
}

fn bit(view: View) -> u16 {
    1 << view as u16
}

#[derive(Clone, Copy, Default)]
pub struct Weight {
    /// In the unit of its views.
    pub amount: u64,
    /// Says what matters least among entries of unlike units.
    duration: u64,
}

#[derive(Clone, Default)]
pub struct Totals {
    pub entries: FxHashMap<Key, Weight>,
    pub processes: FxHashMap<u32, Process>,
    pub threads: FxHashMap<u32, Thread>,
    /// Estimated, by process.
    pub gpu_busy: FxHashMap<u32, u64>,
    /// The time that NVML's readings cover.
    pub gpus_observed: u64,
    pub is_pruned: bool,
}

impl Totals {
    /// All but memory, which is a level and does not add up over time.
    pub fn of_time(profile: &Profile) -> Self {
        let mut totals = Self::default();
        for ((site, detail), tally) in &profile.by_site {
            let views = VIEWS.into_iter().filter(|view| view.shows(profile, site, detail));
            let process =
                profile.names.threads.get(&site.thread).map_or(0, |thread| thread.process);
            let key = Key { process, site: site.clone(), views: views.map(bit).sum() };
            totals.add(key, Weight { amount: tally.series.total, duration: tally.total.duration });
        }
        for gpu in profile.gpus() {
            totals.gpus_observed = totals.gpus_observed.max(gpu.observed());
            for (share, time) in gpu.estimate.shares() {
                if let Share::Job { process, .. } = share {
                    *totals.gpu_busy.entry(*process).or_default() += time;
                }
            }
        }
        totals.processes.extend(profile.names.processes.clone());
        totals.threads = profile.names.threads.clone();
        totals
    }

    pub fn add_memory(&mut self, profile: &Profile) {
        let mut add = |view, process, stack, amount| {
            let site = Site { thread: 0, stack, activity: Activity::Allocate };
            let key = Key { process, site, views: bit(view) };
            self.add(key, Weight { amount, duration: 0 });
        };
        let gap = |name| Stack::default().push(Frame::gap(name));
        for (&process, memory) in &profile.memory.processes {
            for (origin, at_peak, _) in memory.origins() {
                add(View::GpuMemory, process, origin.stack.clone(), at_peak);
            }
        }
        for usage in gpu_usage(profile) {
            let rest =
                usage.near_peak.map_or(0, |balance| untraced_at_peak(profile, &usage, balance));
            add(View::GpuMemory, usage.process.key, gap(UNTRACED), rest);
        }
        for (&(process, _), tensors) in &profile.tensors.devices {
            for (group, at_peak) in tensors.groups() {
                add(View::Tensors, process, group.stack.clone(), at_peak);
            }
            add(
                View::Tensors,
                process,
                gap(unattributed_name(profile)),
                tensors.unattributed_at_peak(),
            );
        }
    }

    /// Its size stays bounded, however much it takes in.
    pub fn absorb(&mut self, later: Self) {
        later.entries.into_iter().for_each(|(key, weight)| self.add(key, weight));
        for (process, time) in later.gpu_busy {
            *self.gpu_busy.entry(process).or_default() += time;
        }
        self.gpus_observed += later.gpus_observed;
        self.processes.extend(later.processes);
        self.threads.extend(later.threads);
        self.merge_lightest();

        let (processes, threads): (FxHashSet<_>, FxHashSet<_>) =
            self.entries.keys().map(|key| (key.process, key.site.thread)).unzip();
        self.processes.retain(|key, _| processes.contains(key));
        self.gpu_busy.retain(|key, _| processes.contains(key));
        self.threads.retain(|key, _| threads.contains(key));
    }

    fn merge_lightest(&mut self) {
        let cost = |key: &Key| key.site.stack.depth() + ENTRY_COST;
        let placeholder = prune::placeholder();
        for (mut key, weight) in
            prune::take_lightest(&mut self.entries, cost, |weight| weight.duration)
        {
            // Or else a job with ever new workers would leave a placeholder for each.
            if self.threads.get(&key.site.thread).is_none_or(|thread| thread.end.is_some()) {
                key.site.thread = 0;
            }
            if self.processes.get(&key.process).is_none_or(|process| process.end.is_some()) {
                key.process = 0;
            }
            key.site.stack = placeholder.clone();
            self.add(key, weight);
            self.is_pruned = true;
        }
    }

    fn add(&mut self, key: Key, Weight { amount, duration }: Weight) {
        if key.views != 0 && amount > 0 {
            let total = self.entries.entry(key).or_default();
            total.amount = total.amount.saturating_add(amount);
            total.duration = total.duration.saturating_add(duration);
        }
    }
}
