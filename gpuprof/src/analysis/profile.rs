use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    collectives::true_activity,
    gpu::{Estimator, Gpu},
    inherited::Trimmer,
    measured::Meter,
    memory::Memory,
    names::Names,
    period::Period,
    prune,
    selection::Selection,
    series::Scope,
    symptoms::Symptoms,
    table::{BATCH, Table},
    tally::{CpuSplit, Tally, Total},
};
use crate::frameworks::{Ownership, Role};
use crate::recording::{
    Activity, Checkpoint, Curve, Detail, Frame, FrameKind, LossCause, Made, Note, Record, SECOND,
    Segment, Site, Source, Sum, Topic, Wait,
};

/// A recorder writes far fewer.
const MOST_NOTES: usize = 1000;
const MOST_CURVES: usize = 1000;

/// The totals of a recording. It takes records one at a time, so its size follows the variety of
/// the work and not its length, and it is ready the moment that the recording stops.
#[derive(Default)]
pub struct Profile {
    /// Whether to keep native frames that stand among Python's.
    pub shows_native: bool,
    /// Whether to keep calls apart by their sizes, of which there may be no end.
    pub keeps_sizes: bool,
    /// Whether to keep each total by slice of time too.
    pub keeps_slices: bool,
    /// Whether to follow the order of events too, which a [`Report`](super::Report) needs.
    pub keeps_symptoms: bool,
    /// Whether no view will be drawn of it, which spares sharing out its GPUs' estimated idle time.
    pub is_only_for_report: bool,
    /// Whether labels name the host, as they do anyway in a recording of ranks.
    pub shows_host: bool,
    pub selection: Selection,
    pub ownership: Ownership,
    /// Whether some stacks have been lumped together.
    pub is_pruned: bool,
    pub names: Names,
    pub notes: Vec<Note>,
    pub sources: Vec<Source>,
    /// Of the whole run, in a recording that keeps only its end. By device.
    pub curves: BTreeMap<Option<u32>, Curve>,
    pub losses: BTreeMap<LossCause, u64>,
    pub last_checkpoint: Checkpoint,
    /// CPU time that no sample shows the place of.
    pub unsampled: u64,
    pub memory: Memory,
    pub(super) by_site: Table<(Site, Detail), Tally>,
    /// What has yet to join those.
    uncounted: Vec<((Site, Detail), Uncounted)>,
    /// By the keys of process and context.
    pub(super) launches: BTreeMap<(u32, u32), u64>,
    by_activity: FxHashMap<Activity, Total>,
    pub(super) selected_processes: FxHashSet<u32>,
    pub(super) selected_threads: FxHashSet<u32>,
    pub(super) cuda_threads: FxHashSet<u32>,
    /// By thread, once it is finished.
    pub(super) roles: FxHashMap<u32, Role>,
    trimmer: Trimmer,
    /// Its start is not zero if earlier ones were dropped.
    pub first_segment: Option<Segment>,
    scope: Scope,
    open_waits: FxHashMap<u32, Wait>,
    pub(super) estimator: Estimator,
    pub(super) meter: Meter,
    pub(super) symptoms: Symptoms,
}

struct Uncounted {
    total: Total,
    cpu: CpuSplit,
    period: Period,
    weight: u64,
}

impl Profile {
    pub fn new(shows_native: bool) -> Self {
        Self { shows_native, ..Self::default() }
    }

    /// Bounds its memory, and the time that it takes to write it out, if called now and then.
    pub fn prune(&mut self) {
        self.tally_up();
        let lightest = prune::take_lightest(
            &mut *self.by_site,
            |(site, _)| site.stack.depth(),
            |tally| tally.total.duration,
        );
        self.is_pruned |= !lightest.is_empty();
        for ((site, detail), tally) in lightest {
            self.by_site
                .entry((Site { stack: prune::lump(), ..site }, detail))
                .or_default()
                .absorb(tally);
        }
        for gpu in self.estimator.gpus.values_mut() {
            self.is_pruned |= gpu.estimate.prune();
        }
        self.is_pruned |= self.meter.prune();
        self.symptoms.pauses.prune();
    }

    pub fn add(&mut self, whole: &Record) {
        let record = &match whole {
            Record::Sum(sum) => Record::Sum(Sum { site: self.as_counted(&sum.site), ..*sum }),
            Record::Wait(wait) => Record::Wait(Wait { site: self.as_counted(&wait.site), ..*wait }),
            Record::Allocation(Made { site, what }) => {
                Record::Allocation(Made { site: self.as_counted(site), what: what.clone() })
            }
            Record::Operation(Made { site, what }) => {
                Record::Operation(Made { site: self.as_counted(site), what: what.clone() })
            }
            other => other.clone(),
        };
        match record {
            Record::Segment(segment) if self.first_segment.is_none() => self.start(segment),
            Record::Source(source) => self.sources.push(source.clone()),
            Record::Curve(curve) if self.curves.len() < MOST_CURVES => {
                self.curves.insert(curve.device, curve.clone());
            }
            Record::Process(process) => self.names.add_process(process),
            Record::Thread(thread) => self.names.add_thread(thread),
            Record::Note(note) if self.notes.len() < MOST_NOTES && !self.notes.contains(note) => {
                self.notes.push(note.clone())
            }
            Record::Context(context) => self.names.add_context(context),
            Record::Device(device) => drop(self.names.devices.insert(device.index, device.clone())),
            Record::Sum(sum) if let Record::Sum(whole) = whole => self.add_sum(sum, &whole.site),
            Record::Wait(wait) => self.add_wait(wait),
            Record::Loss(loss) => {
                let total = self.losses.entry(loss.cause()).or_default();
                *total = total.saturating_add(loss.count);
            }
            Record::Checkpoint(checkpoint) => self.last_checkpoint = checkpoint.clone(),
            _ => {}
        }
        // With no readings to hold them against, a trace's many states and calls would only cost.
        if self.trace_note().is_none() || !matches!(record, Record::Sum(_) | Record::Wait(_)) {
            self.estimator.add(record, &self.names);
        }
        self.meter.add(record, &self.names);
        self.memory.add(record, &self.names);
        if self.keeps_symptoms {
            self.symptoms.add(record, whole, self.scope.window, &self.names);
        }
    }

    /// Call after the last record. Waits that were still open end with the recording.
    pub fn finish(&mut self) {
        let end = Some(self.last_checkpoint.time);
        for (_, wait) in std::mem::take(&mut self.open_waits) {
            self.add_wait(&Wait { end, ..wait });
        }
        self.tally_up();
        self.identify_threads();
        self.estimator.finish(&self.names);
        self.meter.finish(&self.last_checkpoint, &self.names);
        self.memory.finish();
        self.symptoms.waiting.finish(self.last_checkpoint.time, self.scope.window, &self.names);
        self.names.drop_launchers_ranks();
        if self.shows_host || self.names.has_ranks && self.trace_note().is_none() {
            self.put_host_in_labels();
        }
        self.keep_selected();
        self.by_activity.clear();
        for ((site, detail), tally) in &self.by_site {
            add_to_activity(&mut self.by_activity, site, detail, tally.total);
        }
    }

    /// Empty if it is not known.
    pub fn host(&self) -> &str {
        self.first_segment.as_ref().map_or("", |segment| &segment.host)
    }

    fn put_host_in_labels(&mut self) {
        let host = self.host().to_owned();
        self.shows_host = !host.is_empty();
        let processes = self.names.processes.values_mut().map(|process| &mut process.host);
        let gpus = self.estimator.gpus.values_mut().map(|gpu| &mut gpu.device);
        let devices = gpus.chain(self.names.devices.values_mut()).map(|device| &mut device.host);
        processes.chain(devices).for_each(|label| label.clone_from(&host));
    }

    fn start(&mut self, segment: &Segment) {
        let window = self.selection.window(segment.start);
        self.scope = Scope { window, keeps_slices: self.keeps_slices };
        (self.estimator.scope, self.memory.scope) = (self.scope, self.scope);
        self.estimator.leaves_idleness_whole = self.is_only_for_report;
        self.meter = Meter::new(self.scope);
        self.first_segment = Some(segment.clone());
    }

    /// The time that it counts, so far.
    pub fn period(&self) -> Period {
        self.scope.window.cut(self.last_checkpoint.time).0
    }

    /// The same on the clock that all the files being read have in common.
    pub fn common_period(&self) -> Period {
        let Period { start, end } = self.period();
        let [start, end] = [start, end].map(|time| time.saturating_add(self.selection.offset));
        Period { start, end }
    }

    /// Nanoseconds since the Unix epoch, unless a trace has left that unknown.
    pub fn wall_clock(&self, time: u64) -> Option<u64> {
        // Some count from the machine's start.
        const YEAR_2000: u64 = 946_684_800 * SECOND;
        let origin = self.first_segment.as_ref()?.unix_origin;
        (origin > YEAR_2000).then(|| origin.saturating_add(time))
    }

    pub fn duration(&self) -> u64 {
        self.period().length()
    }

    /// Without the CUDA calls that failed.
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
        } else if self.trace_note().is_some() {
            "the trace has no GPU events"
        } else if self.is_cut_at_start() {
            "the recording is cut short before any"
        } else if !self.names.processes.values().any(|process| process.has_driver) {
            "the job has not loaded libcuda.so, so it has not used CUDA"
        } else if self.total(Activity::Launch).count == 0 {
            "the job has loaded libcuda.so, but NVML shows it on no GPU"
        } else {
            "NVML names none of the job's processes, so its GPU is unknown; try recording for longer, \
             and from outside any container"
        })
    }

    /// Why it would have no operations.
    pub fn why_not_measured(&self) -> &str {
        let note = self.notes.iter().find(|note| note.topic() == Topic::NotMeasured);
        match note {
            Some(note) => &note.text,
            None if self.meter.is_on() => {
                self.why_no_gpu().unwrap_or("the job ran nothing on a GPU")
            }
            None => "kernels are measured only by `gpuprof record --kernel-times -- COMMAND`",
        }
    }

    pub(super) fn as_shown(&self, site: &Site) -> Site {
        let stack = if self.shows_native { &site.stack } else { site.stack.hiding_native() };
        let activity = true_activity(site);
        Site { stack: stack.clone(), activity, ..*site }
    }

    /// As it is shown, and without the frames that its process has inherited.
    fn as_counted(&mut self, site: &Site) -> Site {
        let site = self.as_shown(site);
        match self.trimmer.trim(&site, &self.names) {
            Some(stack) => Site { stack, ..site },
            None => site,
        }
    }

    /// From the first to the last of the events at `site` that have this `detail`, whatever their size.
    pub(super) fn span_of(&self, site: &Site, detail: Detail) -> Option<Period> {
        self.by_site.get(&(site.clone(), self.as_kept(site, detail)))?.span
    }

    fn as_kept(&self, site: &Site, detail: Detail) -> Detail {
        let detail = Detail { stream: 0, ..detail };
        let is_refused_memory = site.activity == Activity::Allocate && detail.status != 0;
        match self.keeps_sizes || is_refused_memory {
            true => detail,
            false => Detail { grid: None, block: None, bytes: None, ..detail },
        }
    }

    /// Whether the counts of calls by line are estimates.
    pub fn has_thinned_calls(&self) -> bool {
        let cost = self.last_checkpoint.cost;
        cost.is_some_and(|cost| cost.skipped_calls > 0 || cost.unprobed_launches > 0)
    }

    /// Whether it was recorded by polling, which sees no calls.
    pub fn lacks_ebpf(&self) -> bool {
        self.notes.iter().any(|note| note.topic() == Topic::NoEbpf)
    }

    /// Whether its file ends before the first checkpoint, and so says nothing of the job.
    pub fn is_cut_at_start(&self) -> bool {
        self.last_checkpoint == Checkpoint::default() && self.trace_note().is_none()
    }

    /// What it lacks for having been read from a trace, if it was.
    pub fn trace_note(&self) -> Option<&str> {
        self.notes.iter().find(|note| note.topic() == Topic::Trace).map(|note| note.text.as_str())
    }

    /// `whole` still has its native frames.
    fn add_sum(&mut self, sum: &Sum, whole: &Site) {
        let total = Total::of(sum);
        let detail = self.as_kept(&sum.site, sum.detail);
        if sum.site.activity == Activity::Launch
            && detail.status == 0
            && let Some(thread) = self.names.threads.get(&sum.site.thread)
        {
            let launches = self.launches.entry((thread.process, detail.context)).or_default();
            *launches = launches.saturating_add(total.count);
            self.names.add_launches(sum);
        }
        let period = match sum.site.activity.is_state() {
            true => Period::of_sum(sum).0,
            false => Period::of_starts(sum),
        };
        self.count((sum.site.clone(), detail), period, total, whole);
    }

    fn add_wait(&mut self, wait: &Wait) {
        let Some(end) = wait.end else {
            return drop(self.open_waits.insert(wait.site.thread, wait.clone()));
        };
        self.open_waits.remove(&wait.site.thread);
        let period = Period { start: wait.start, end }.clip(self.scope.window);
        let total =
            Total { count: (period.length() > 0).into(), duration: period.length(), bytes: 0 };
        self.count((wait.site.clone(), Detail::default()), period, total, &wait.site);
    }

    fn count(&mut self, key: (Site, Detail), period: Period, total: Total, whole: &Site) {
        let (site, detail) = &key;
        // A trace cannot tell a sleeper from a worker, but one that runs operators is the latter.
        let leaf = site.stack.split().map(|(frame, _)| frame.kind);
        if site.activity.uses_cuda() || leaf == Some(FrameKind::Operator) {
            self.cuda_threads.insert(site.thread);
        }
        let Some(inside) = total.within(self.scope.window, period) else { return };
        if site.activity == Activity::Running
            && *site.stack.split().map_or("", |(frame, _)| &frame.name) == *Frame::TOO_BRIEF
        {
            self.unsampled = self.unsampled.saturating_add(inside.duration);
        }
        add_to_activity(&mut self.by_activity, site, detail, inside);
        let weight = match site.activity {
            Activity::Copy => total.bytes,
            activity if activity.is_state() => total.duration,
            _ => total.count,
        };
        let cpu = match site.activity {
            Activity::Running => CpuSplit::of(&whole.stack, inside.duration),
            _ => CpuSplit::default(),
        };
        self.uncounted.push((key, Uncounted { total: inside, cpu, period, weight }));
        if self.uncounted.len() == BATCH {
            self.tally_up();
        }
    }

    fn tally_up(&mut self) {
        self.by_site.update(&mut self.uncounted, |tally, it| {
            tally.total.add(it.total);
            tally.cpu.add(it.cpu);
            tally.widen(it.period);
            tally.series.add(self.scope, it.period.into(), it.weight);
        });
    }
}

fn add_to_activity(
    all: &mut FxHashMap<Activity, Total>,
    site: &Site,
    detail: &Detail,
    total: Total,
) {
    if detail.status == 0 || site.activity == Activity::Ioctl {
        all.entry(site.activity).or_default().add(total);
    }
}
