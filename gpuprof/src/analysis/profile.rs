use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    gpu::{Estimator, Gpu},
    names::Names,
    prune,
};
use crate::recording::{
    Activity, Checkpoint, Frame, LossCause, Note, Record, Site, Sum, Topic, Wait,
};

#[derive(Clone, Copy, Default)]
pub struct Total {
    pub count: u64,
    pub duration: u64,
}

impl Total {
    fn add(&mut self, count: u64, duration: u64) {
        self.count = self.count.saturating_add(count);
        self.duration = self.duration.saturating_add(duration);
    }
}

/// The totals of a recording. It takes records one at a time, so its size follows the variety of
/// the work and not its length, and it is ready the moment that the recording stops.
#[derive(Default)]
pub struct Profile {
    /// Whether to keep native frames that stand among Python's.
    shows_native: bool,
    /// Whether some stacks have been lumped together.
    pub is_pruned: bool,
    pub names: Names,
    pub notes: Vec<Note>,
    pub losses: BTreeMap<LossCause, u64>,
    pub last_checkpoint: Checkpoint,
    /// CPU time that no sample shows the place of.
    pub unsampled: u64,
    pub(super) by_site: FxHashMap<Site, Total>,
    by_activity: FxHashMap<Activity, Total>,
    cuda_threads: FxHashSet<u32>,
    /// Not zero if the first segments were dropped.
    start: Option<u64>,
    open_waits: FxHashMap<u32, Wait>,
    estimator: Estimator,
}

impl Profile {
    pub fn new(shows_native: bool) -> Self {
        Self { shows_native, ..Self::default() }
    }

    /// Bounds its memory, and the time that it takes to write it out, if called now and then.
    pub fn prune(&mut self) {
        let lightest = prune::take_lightest(
            &mut self.by_site,
            |site| site.stack.depth(),
            |total| total.duration,
        );
        self.is_pruned |= !lightest.is_empty();
        for (site, Total { count, duration }) in lightest {
            self.by_site
                .entry(Site { stack: prune::lump(), ..site })
                .or_default()
                .add(count, duration);
        }
        for gpu in self.estimator.gpus.values_mut() {
            self.is_pruned |= gpu.prune();
        }
    }

    pub fn add(&mut self, record: &Record) {
        let record = &match record {
            Record::Sum(sum) => Record::Sum(Sum { site: self.as_shown(&sum.site), ..*sum }),
            Record::Wait(wait) => Record::Wait(Wait { site: self.as_shown(&wait.site), ..*wait }),
            other => other.clone(),
        };
        match record {
            Record::Segment(segment) => drop(self.start.get_or_insert(segment.start)),
            Record::Process(process) => self.names.add_process(process),
            Record::Thread(thread) => drop(self.names.threads.insert(thread.key, thread.clone())),
            Record::Note(note) if !self.notes.contains(note) => self.notes.push(note.clone()),
            Record::Sum(sum) => {
                self.count(&sum.site, sum.weighted_count(), sum.weighted_duration())
            }
            Record::Wait(wait) => self.add_wait(wait),
            Record::Loss(loss) => {
                let total = self.losses.entry(loss.cause()).or_default();
                *total = total.saturating_add(loss.count);
            }
            Record::Checkpoint(checkpoint) => self.last_checkpoint = checkpoint.clone(),
            _ => {}
        }
        self.estimator.add(record, &self.names);
    }

    /// Call after the last record. Waits that were still open end with the recording.
    pub fn finish(&mut self) {
        let end = Some(self.last_checkpoint.time);
        for (_, wait) in std::mem::take(&mut self.open_waits) {
            self.add_wait(&Wait { end, ..wait });
        }
        self.estimator.finish(&self.names);
    }

    pub fn duration(&self) -> u64 {
        self.last_checkpoint.time.saturating_sub(self.start.unwrap_or(0))
    }

    pub fn total(&self, activity: Activity) -> Total {
        self.by_activity.get(&activity).copied().unwrap_or_default()
    }

    /// The GPUs that the job uses.
    pub fn gpus(&self) -> impl Iterator<Item = &Gpu> {
        self.estimator.gpus.values().filter(|gpu| gpu.is_used())
    }

    /// Why [`Self::gpus`] is empty, if it is.
    pub fn why_no_gpu(&self) -> Option<&str> {
        if self.gpus().next().is_some() {
            return None;
        }
        let no_devices = self.notes.iter().find(|note| note.topic() == Topic::NoDevices);
        Some(if let Some(note) = no_devices {
            &note.text
        } else if !self.names.processes.values().any(|process| process.has_driver) {
            "the job has not loaded libcuda.so, so it has not used CUDA"
        } else if self.total(Activity::Launch).count == 0 {
            "the job has loaded libcuda.so, but NVML shows it on no GPU"
        } else {
            "NVML names none of the job's processes, so its GPU is unknown; try recording for longer, \
             and from outside any container"
        })
    }

    /// Whether this is CPU time, or a wait that holds the job up: those of other threads are noise.
    pub(super) fn holds_up_job(&self, site: &Site) -> bool {
        site.activity == Activity::Running
            || site.activity.is_state()
                && (self.names.is_main_thread(site.thread)
                    || self.cuda_threads.contains(&site.thread))
    }

    pub(super) fn as_shown(&self, site: &Site) -> Site {
        let stack = if self.shows_native { &site.stack } else { site.stack.hiding_native() };
        Site { stack: stack.clone(), ..*site }
    }

    /// Whether it was recorded by polling, which sees no calls.
    pub fn lacks_ebpf(&self) -> bool {
        self.notes.iter().any(|note| note.topic() == Topic::NoEbpf)
    }

    fn add_wait(&mut self, wait: &Wait) {
        let Some(end) = wait.end else {
            return drop(self.open_waits.insert(wait.site.thread, wait.clone()));
        };
        self.open_waits.remove(&wait.site.thread);
        self.count(&wait.site, 1, end.saturating_sub(wait.start.max(self.start.unwrap_or(0))));
    }

    fn count(&mut self, site: &Site, count: u64, duration: u64) {
        if site.activity.is_driver_call() || site.activity == Activity::WaitingForGpu {
            self.cuda_threads.insert(site.thread);
        }
        if site.activity == Activity::Running
            && *site.stack.split().map_or("", |(frame, _)| &frame.name) == *Frame::TOO_BRIEF
        {
            self.unsampled = self.unsampled.saturating_add(duration);
        }
        self.by_site.entry(site.clone()).or_default().add(count, duration);
        self.by_activity.entry(site.activity).or_default().add(count, duration);
    }
}
