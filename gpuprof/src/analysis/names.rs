//! The job's processes, threads, contexts and GPUs, and how they are related.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    loop_threads::LoopThreads,
    numbering::{Ordinal, cuda_ordinals},
};
use crate::{
    frameworks::{IdleReason, launchers::only_starts},
    recording::{
        Context, Device, Process, ProcessReading, Rank, SECOND, Site, Sum, Thread, WithSite,
    },
};

/// Far more than one host runs.
const MAX_JOBS: usize = 256;
/// NVML can still name a process for this long after it has ended.
const LISTED_AFTER_EXIT: u64 = 2 * SECOND;

/// What is known of where something is: its context's key, and CUDA's number for its device.
pub type DeviceRef = (u32, Option<u32>);

/// The job's processes, threads and contexts, each by its key, and its GPUs.
#[derive(Default)]
pub struct Names {
    pub processes: BTreeMap<u32, Process>,
    pub threads: FxHashMap<u32, Thread>,
    pub contexts: BTreeMap<u32, WithSite<Context>>,
    /// By NVML's index.
    pub devices: BTreeMap<u32, Device>,
    pub has_ranks: bool,
    loops: LoopThreads,
    /// The keys of each process's contexts.
    contexts_by_process: FxHashMap<u32, Vec<u32>>,
    /// By process key.
    main_threads: FxHashMap<u32, u32>,
    /// The latest process to have each PID.
    by_pid: FxHashMap<u32, u32>,
}

impl Names {
    pub fn add_process(&mut self, process: &Process) {
        let latest = self.by_pid.entry(process.pid).or_default();
        *latest = process.key.max(*latest);
        self.has_ranks |= process.rank.is_some();
        self.processes.insert(process.key, process.clone());
    }

    pub fn add_thread(&mut self, thread: &Thread) {
        if self.processes.get(&thread.process).is_some_and(|process| process.pid == thread.tid) {
            self.main_threads.insert(thread.process, thread.key);
        }
        self.threads.insert(thread.key, thread.clone());
    }

    pub fn add_context(&mut self, context: &WithSite<Context>) {
        let Context { key, process, .. } = context.what;
        if self.contexts.insert(key, context.clone()).is_none() {
            self.contexts_by_process.entry(process).or_default().push(key);
        }
    }

    /// Those that a process has had, without its failed attempts.
    pub fn contexts_of(&self, process: u32) -> impl Iterator<Item = &WithSite<Context>> + Clone {
        let keys = self.contexts_by_process.get(&process).into_iter().flatten();
        keys.map(|key| &self.contexts[key]).filter(|context| context.what.status == 0)
    }

    /// The GPU of something that a process has, where that is certain. They are joined by UUID.
    pub fn device_of(&self, process: u32, (context, ordinal): DeviceRef) -> Option<&Device> {
        let context = self.contexts.get(&context).map(|context| &context.what);
        let uuid = context.map(|context| &context.uuid).filter(|uuid| !uuid.is_empty());
        let by_uuid = self.devices.values().find(|device| Some(&device.uuid) == uuid);
        by_uuid.or_else(|| {
            let ordinal = ordinal.or(context?.ordinal)?;
            self.devices
                .values()
                .find(|device| self.ordinal_of(process, device, &[]) == Some(ordinal))
        })
    }

    /// CUDA's number for a GPU in a process. `held` has GPUs on which NVML has shown that process.
    pub fn ordinal_of(&self, process: u32, device: &Device, held: &[u32]) -> Option<u32> {
        let seen = |device: &Device| {
            let contexts = self.contexts_of(process).map(|context| &context.what);
            let mut here =
                contexts.filter(|context| !context.uuid.is_empty() && context.uuid == device.uuid);
            here.find_map(|context| context.ordinal)
        };
        seen(device).or_else(|| {
            let visibility = self.processes.get(&process)?.visibility.as_ref()?;
            let devices = Vec::from_iter(self.devices.values().cloned());
            let ordinals = cuda_ordinals(visibility, &devices, held);
            let derived = |device: &Device| match ordinals.get(&device.index) {
                Some(&Ordinal::Is(ordinal)) => Some(ordinal),
                _ => None,
            };
            // A script may have changed the variables after CUDA read them.
            let agrees = |device| seen(device).is_none_or(|seen| derived(device) == Some(seen));
            derived(device).filter(|_| devices.iter().all(agrees))
        })
    }

    /// Removes the rank of each process that only starts the real ranks.
    pub(super) fn drop_launchers_ranks(&mut self) {
        let ranks = self.processes.values().filter_map(|process| process.rank.as_ref());
        // The ranks of one job differ only in their numbers and steps.
        let jobs = ranks.map(|rank| Rank { number: 0, step: None, ..rank.clone() });
        let jobs = Vec::from_iter(FxHashSet::from_iter(jobs).into_iter().take(MAX_JOBS));
        for process in self.processes.values_mut() {
            process.rank.take_if(|rank| jobs.iter().any(|job| only_starts(rank, job)));
        }
    }

    /// Its parent, that one's parent, and so on.
    pub fn ancestors<'a>(&'a self, process: &'a Process) -> impl Iterator<Item = &'a Process> {
        let parent = |child: &&Process| self.processes.get(&child.parent);
        std::iter::successors(parent(&process), parent).take(64)
    }

    pub fn with_pid(&self, pid: u32) -> Option<&Process> {
        self.processes.get(self.by_pid.get(&pid)?)
    }

    /// A thread and its process.
    pub fn owner(&self, thread: u32) -> Option<(&Process, &Thread)> {
        let thread = self.threads.get(&thread)?;
        Some((self.processes.get(&thread.process)?, thread))
    }

    pub fn is_main_thread(&self, thread: u32) -> bool {
        self.owner(thread).is_some_and(|(process, thread)| process.pid == thread.tid)
    }

    pub fn main_thread(&self, process: u32) -> Option<u32> {
        self.main_threads.get(&process).copied()
    }

    /// The main thread of the process that is likeliest to be on its way to using a GPU.
    pub fn leading_thread(&self) -> Option<u32> {
        let priority = |process: &&Process| {
            (!process.has_driver, process.python.is_empty(), process.end.is_some())
        };
        self.main_thread(self.processes.values().min_by_key(priority)?.key)
    }

    /// The key of the job's process that NVML means, if it means one.
    pub(super) fn process_of_reading(&self, reading: &ProcessReading) -> Option<u32> {
        let process = self.with_pid(reading.pid)?;
        let is_current = |end: u64| reading.time <= end.saturating_add(LISTED_AFTER_EXIT);
        process.end.is_none_or(is_current).then_some(process.key)
    }

    pub(super) fn add_launches(&mut self, sum: &Sum) {
        self.loops.add_launches(sum, &self.threads);
    }

    /// The threads of a process that feed a GPU, the busiest first. Autograd's only work for them.
    pub fn loop_threads(&self, process: u32) -> impl Iterator<Item = u32> {
        self.loops.of_process(process)
    }

    /// Whether it is one of its process's [`Self::loop_threads`].
    pub fn is_loop_thread(&self, thread: u32) -> bool {
        let process = self.threads.get(&thread).map_or(0, |thread| thread.process);
        self.loop_threads(process).any(|other| other == thread)
    }

    /// Whether a thread other than this one, in its process or a descendant, runs a loop.
    pub fn has_loop_below(&self, thread: u32) -> bool {
        let Some((own, _)) = self.owner(thread) else { return false };
        let processes = self.loops.processes().filter_map(|key| self.processes.get(key));
        let mut below = processes.filter(|process| {
            process.key == own.key || self.ancestors(process).any(|above| above.key == own.key)
        });
        below.any(|process| self.loop_threads(process.key).any(|other| other != thread))
    }

    /// Why the thread of `site` is not working on the job there. When a loop thread waits for a
    /// result, that is part of its work.
    pub fn rest_at(&self, site: &Site) -> Option<IdleReason> {
        IdleReason::of(site, self.is_main_thread(site.thread))
            .filter(|&rest| rest != IdleReason::AwaitingResult || !self.is_loop_thread(site.thread))
    }

    /// Whether `site` can explain why a GPU is idle. Until there is a loop, a thread that waits for
    /// a result may be the one that will run it.
    pub(super) fn can_explain_idle_gpu(&self, site: &Site) -> bool {
        self.rest_at(site).is_none_or(|rest| {
            rest == IdleReason::AwaitingResult && !self.has_loop_below(site.thread)
        })
    }

    /// Whether the thread of `site` has nothing to do there, or only waits for a loop thread.
    pub(super) fn is_idle_or_delegating(&self, site: &Site) -> bool {
        match self.rest_at(site) {
            Some(IdleReason::Idle) => true,
            Some(IdleReason::Joining | IdleReason::AwaitingResult) => {
                self.has_loop_below(site.thread)
            }
            None => false,
        }
    }
}
