//! The totals of one recording. Each part keeps its own state, and this feeds them the records.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    collectives::true_activity,
    estimate::{Estimator, Gpu},
    gpu_time::{GpuTime, GpuTimeSource, Work},
    inherited::InheritedFrames,
    measured::{MeasuredGpu, MeasuredGpus},
    memory::Memory,
    model::{ModelLines, with_model_frames},
    names::Names,
    options::{ProfileOptions, Purpose},
    period::Period,
    selection::{SelectedKeys, Selection},
    series::Scope,
    site_totals::SiteTotals,
    stack_form::StackForm,
    steps::Steps,
    symptoms::Symptoms,
    tally::Total,
    tensors::Tensors,
};
use crate::{
    frameworks::{Ownership, Role},
    recording::{
        Activity, Checkpoint, Curve, DataKind, Detail, Device, FrameKind, LossCause, Origin,
        Provenance, Record, SECOND, Segment, Site, Source, Stack, Sum, Wait, WithSite,
    },
};

/// A recorder writes far fewer.
const MAX_CURVES: usize = 1000;

/// The totals of a recording.
///
/// It takes records one at a time. So its size depends on the variety of the job's work and not on
/// its length, and it is ready as soon as the recording stops.
#[derive(Default)]
pub struct Profile {
    purpose: Purpose,
    form: StackForm,
    shows_host: bool,
    /// The processes, threads and time that it counts.
    pub selection: Selection,
    /// Which code is the user's.
    pub ownership: Ownership,
    /// Where the records came from, and the notes on what they lack.
    pub provenance: Provenance,
    /// Whether the lightest stacks have been merged, to bound its size.
    pub is_pruned: bool,
    /// The job's processes, threads, contexts and GPUs.
    pub names: Names,
    /// Excerpts of the job's source files.
    pub sources: Vec<Source>,
    /// Memory use over the whole run, in a recording that keeps only its end. By device.
    pub curves: BTreeMap<Option<u32>, Curve>,
    /// How many events were lost or damaged, by cause.
    pub losses: BTreeMap<LossCause, u64>,
    /// Its start is not zero if earlier segments were dropped.
    pub first_segment: Option<Segment>,
    /// How far the records reach, and what recording them cost.
    pub last_checkpoint: Checkpoint,
    /// Each process's GPU memory.
    pub memory: Memory,
    /// The tensors in it.
    pub tensors: Tensors,
    /// Each thread's steps.
    pub steps: Steps,
    pub(super) by_site: SiteTotals,
    /// By the keys of process and context.
    pub(super) launches: BTreeMap<(u32, u32), u64>,
    pub(super) cuda_threads: FxHashSet<u32>,
    pub(super) measured: MeasuredGpus,
    pub(super) symptoms: Symptoms,
    /// Filled in by [`Self::finish`].
    pub(super) model_lines: ModelLines,
    estimator: Estimator,
    inherited: InheritedFrames,
    scope: Scope,
    /// By thread.
    open_waits: FxHashMap<u32, Wait>,
    /// By thread. This and `selected` are filled in by [`Self::finish`].
    roles: FxHashMap<u32, Role>,
    selected: SelectedKeys,
}

/// Building.
impl Profile {
    /// An empty profile. Give it the records with [`Self::add`], and then call [`Self::finish`].
    pub fn new(options: ProfileOptions) -> Self {
        let ProfileOptions { purpose, form, shows_host, selection, ownership } = options;
        Self { purpose, form, shows_host, selection, ownership, ..Self::default() }
    }

    /// Counts the next record.
    pub fn add(&mut self, original: &Record) {
        let record = &match original {
            Record::Sum(sum) => Record::Sum(Sum { site: self.as_counted(&sum.site), ..*sum }),
            Record::Wait(wait) => Record::Wait(Wait { site: self.as_counted(&wait.site), ..*wait }),
            Record::Allocation(WithSite { site, what }) => {
                Record::Allocation(WithSite { site: self.as_counted(site), what: what.clone() })
            }
            Record::Operation(WithSite { site, what }) => {
                Record::Operation(WithSite { site: self.as_counted(site), what: what.clone() })
            }
            Record::TensorGroup(WithSite { site, what }) => {
                Record::TensorGroup(WithSite { site: self.as_counted(site), what: what.clone() })
            }
            Record::TensorFailure(WithSite { site, what }) => {
                Record::TensorFailure(WithSite { site: self.as_counted(site), what: what.clone() })
            }
            other => other.clone(),
        };
        match record {
            Record::Segment(segment) => {
                self.provenance.add(record);
                if self.first_segment.is_none() {
                    self.start(segment);
                }
            }
            Record::Note(_) => self.provenance.add(record),
            Record::Source(source) => self.sources.push(source.clone()),
            Record::Curve(curve) if self.curves.len() < MAX_CURVES => {
                self.curves.insert(curve.device, curve.clone());
            }
            Record::Process(process) => self.names.add_process(process),
            Record::Thread(thread) => self.names.add_thread(thread),
            Record::Context(context) => self.names.add_context(context),
            Record::Device(device) => drop(self.names.devices.insert(device.index, device.clone())),
            Record::Sum(sum) if let Record::Sum(full) = original => self.add_sum(sum, &full.site),
            Record::Wait(wait) => self.add_wait(wait),
            Record::Loss(loss) => {
                let total = self.losses.entry(loss.cause()).or_default();
                *total = total.saturating_add(loss.count);
            }
            Record::Checkpoint(checkpoint) => self.add_checkpoint(checkpoint),
            _ => {}
        }
        // With no readings to explain, the many states and calls would only slow the estimator.
        let is_frequent = matches!(record, Record::Sum(_) | Record::Wait(_));
        if !is_frequent || self.can_hold(DataKind::NvmlReadings) {
            self.estimator.add(record, &self.names);
        }
        self.measured.add(record, self.origin(), &self.names);
        self.memory.add(record, original, &self.names);
        self.tensors.add(record, self.scope);
        self.steps.add(record, self.scope.window);
        if self.purpose.needs_symptoms() {
            self.symptoms.add(record, original, self.scope.window, &self.names, &self.tensors);
        }
    }

    /// Bounds its memory, and the time that it takes to write it out, if called now and then.
    pub fn prune(&mut self) {
        self.is_pruned |= self.by_site.prune();
        self.is_pruned |= self.estimator.prune();
        self.is_pruned |= self.measured.prune();
        self.symptoms.prune();
        self.steps.prune();
    }

    /// Call after the last record. Waits that are still open end with the recording.
    pub fn finish(&mut self) {
        let end = self.last_checkpoint.time;
        for (_, wait) in std::mem::take(&mut self.open_waits) {
            self.add_wait(&Wait { end: Some(end), ..wait });
        }
        self.by_site.flush();
        for (thread, stack) in self.by_site.heaviest_stacks() {
            self.ownership.learn(stack);
            self.roles.extend(Role::of(stack).map(|role| (thread, role)));
        }
        self.estimator.finish(&self.names);
        self.measured.finish(&self.last_checkpoint, &self.names);
        self.memory.finish();
        self.tensors.finish();
        self.symptoms.finish(end, self.scope.window, &self.names);
        self.names.drop_launchers_ranks();
        if self.shows_host || self.names.has_ranks && self.origin() != Origin::Trace {
            self.put_host_in_labels();
        }
        if self.has_model_frames() {
            self.by_site.join_spans();
            self.model_lines = ModelLines::of_estimates(self);
        }
        self.apply_selection();
    }

    fn start(&mut self, segment: &Segment) {
        let window = self.selection.window(segment.start);
        self.scope = Scope { window, keeps_slices: self.purpose.needs_time_slices() };
        self.by_site.set_scope(self.scope);
        self.memory.scope = self.scope;
        self.estimator.scope = self.scope;
        self.estimator.skips_idle_stacks = !self.purpose.needs_idle_stacks();
        self.measured = MeasuredGpus::new(self.scope);
        self.first_segment = Some(segment.clone());
    }

    fn add_checkpoint(&mut self, checkpoint: &Checkpoint) {
        let period = Period { start: self.last_checkpoint.time, end: checkpoint.time };
        let states = self.purpose.needs_symptoms().then(|| self.symptoms.pauses.recent_states());
        self.steps.close_interval(period, states, &self.names);
        self.last_checkpoint = checkpoint.clone();
    }

    /// `full` still has its native frames.
    fn add_sum(&mut self, sum: &Sum, full: &Site) {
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
        self.count((sum.site.clone(), detail), period, total, full);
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

    fn count(&mut self, key: (Site, Detail), period: Period, total: Total, full: &Site) {
        let (site, _) = &key;
        // A trace cannot tell a sleeping thread from a working one, but one in an operator works.
        let leaf = site.stack.split().map(|(frame, _)| frame.kind);
        if site.activity.uses_cuda() || leaf == Some(FrameKind::Operator) {
            self.cuda_threads.insert(site.thread);
        }
        self.by_site.add(key, period, total, &full.stack);
    }

    pub(super) fn as_shown(&self, site: &Site) -> Site {
        let stack = match self.form {
            StackForm::Native => &site.stack,
            _ if self.has_model_frames() => with_model_frames(&site.stack),
            _ => site.stack.hiding_native(),
        };
        Site { stack: stack.clone(), activity: true_activity(site), ..*site }
    }

    /// As it is shown, and without the frames that its process has inherited.
    fn as_counted(&mut self, site: &Site) -> Site {
        let site = self.as_shown(site);
        match self.inherited.trim(&site, &self.names) {
            Some(stack) => Site { stack, ..site },
            None => site,
        }
    }

    fn as_kept(&self, site: &Site, detail: Detail) -> Detail {
        let detail = Detail { stream: 0, ..detail };
        let is_failed_allocation = site.activity == Activity::Allocate && detail.status != 0;
        match self.purpose.needs_call_sizes() || is_failed_allocation {
            true => detail,
            false => Detail { grid: None, block: None, bytes: None, ..detail },
        }
    }

    fn put_host_in_labels(&mut self) {
        let host = self.host().to_owned();
        self.shows_host = !host.is_empty();
        let processes = self.names.processes.values_mut().map(|process| &mut process.host);
        let gpus = self.estimator.gpus.values_mut().map(|gpu| &mut gpu.device);
        let devices = gpus.chain(self.names.devices.values_mut()).map(|device| &mut device.host);
        processes.chain(devices).for_each(|label| label.clone_from(&host));
    }

    /// Drops the totals of other processes and threads. That must wait for the end, since a thread
    /// gets its name late, and since a GPU that works for the others is not idle.
    fn apply_selection(&mut self) {
        if self.selection.has_everyone() {
            return;
        }
        self.selected = self.selection.resolve(&self.names);
        self.estimator.retain(&self.selected);
        self.measured.retain(&self.selected);
        self.by_site.retain_threads(|thread| self.selected.threads.contains(&thread));
        self.memory.processes.retain(|key, _| self.selected.processes.contains(key));
        self.tensors.devices.retain(|(key, _), _| self.selected.processes.contains(key));
        self.steps.retain_threads(|thread| self.selected.threads.contains(&thread));
    }
}

/// Reading.
impl Profile {
    /// How the records were made.
    pub fn origin(&self) -> Origin {
        self.provenance.origin()
    }

    /// Whether data of this kind was collected. If not, its absence says nothing of the job.
    pub fn can_hold(&self, kind: DataKind) -> bool {
        self.provenance.can_hold(kind)
    }

    /// Whether its stacks have the native frames among Python's.
    pub fn shows_native(&self) -> bool {
        self.form == StackForm::Native
    }

    /// Which frames it shows.
    pub fn form(&self) -> StackForm {
        self.form
    }

    /// Whether its stacks can be shown in a model's terms. A page has a switch for that.
    pub fn has_model_frames(&self) -> bool {
        self.form == StackForm::Model || !self.shows_native() && self.purpose.needs_time_slices()
    }

    /// One of its stacks, with only the frames that it shows.
    pub fn shown(&self, stack: &Stack) -> Stack {
        self.form.apply(stack, &self.ownership)
    }

    /// Whether its labels name the host.
    pub fn shows_host(&self) -> bool {
        self.shows_host
    }

    /// The name of the recorded machine. Empty if it is not known.
    pub fn host(&self) -> &str {
        self.first_segment.as_ref().map_or("", |segment| &segment.host)
    }

    /// The time that it has counted so far.
    pub fn period(&self) -> Period {
        self.scope.window.cut(self.last_checkpoint.time).0
    }

    /// [`Self::period`] on the clock that all the files being read have in common.
    pub fn common_period(&self) -> Period {
        let Period { start, end } = self.period();
        let [start, end] = [start, end].map(|time| time.saturating_add(self.selection.offset));
        Period { start, end }
    }

    /// The length of [`Self::period`], in nanoseconds.
    pub fn duration(&self) -> u64 {
        self.period().length()
    }

    /// A time in nanoseconds since the Unix epoch, unless a trace has left that unknown.
    pub fn wall_clock(&self, time: u64) -> Option<u64> {
        // Some traces count from the machine's boot.
        const YEAR_2000: u64 = 946_684_800 * SECOND;
        let origin = self.first_segment.as_ref()?.unix_origin;
        (origin > YEAR_2000).then(|| origin.saturating_add(time))
    }

    /// Whether its file ends before the first checkpoint, and so says nothing of the job.
    pub fn is_cut_at_start(&self) -> bool {
        self.last_checkpoint == Checkpoint::default() && self.origin() != Origin::Trace
    }

    /// Whether the counts of calls by line are estimates.
    pub fn has_thinned_calls(&self) -> bool {
        let cost = self.last_checkpoint.cost;
        cost.is_some_and(|cost| cost.skipped_calls > 0 || cost.unprobed_launches > 0)
    }

    /// The total of one activity over all threads, without the CUDA calls that failed.
    pub fn total(&self, activity: Activity) -> Total {
        self.by_site.total(activity)
    }

    /// The CPU time that has no sample, and so no stack, in nanoseconds.
    pub fn unsampled(&self) -> u64 {
        self.by_site.unsampled()
    }

    /// From the first to the last of the events at `site` that have this `detail`, of any size.
    pub(super) fn span_of(&self, site: &Site, detail: Detail) -> Option<Period> {
        self.by_site.get(&(site.clone(), self.as_kept(site, detail)))?.span
    }

    /// Whether the selection has nothing in it, as when another file has the chosen rank.
    pub fn is_unselected(&self) -> bool {
        let has_time_range = self.selection.from.or(self.selection.to).is_some();
        !self.selection.has_everyone() && self.selected.processes.is_empty()
            || has_time_range && self.duration() == 0
    }

    /// Whether the process with this key is in the selection.
    pub fn is_process_selected(&self, key: u32) -> bool {
        self.selection.has_everyone() || self.selected.processes.contains(&key)
    }

    /// Whether the thread with this key is in the selection.
    pub fn is_thread_selected(&self, key: u32) -> bool {
        self.selection.has_everyone() || self.selected.threads.contains(&key)
    }

    /// What a thread is for, or failing that its process, if a framework's frames show it.
    pub fn role_of(&self, thread: u32) -> Option<Role> {
        let of_process = || {
            let main = self.names.main_thread(self.names.threads.get(&thread)?.process)?;
            self.roles.get(&main).copied()
        };
        self.roles.get(&thread).copied().or_else(of_process)
    }

    /// Whether this is CPU time, or a wait that can delay the job. The waits of other threads are
    /// noise, and so is an idle helper.
    pub(super) fn holds_up_job(&self, site: &Site) -> bool {
        let thread = site.thread;
        let matters = site.activity == Activity::Running
            || site.activity.is_state()
                && (self.names.is_main_thread(thread) || self.cuda_threads.contains(&thread));
        matters && !self.names.is_idle_or_delegating(site)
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
        Some(if let Some(why) = self.provenance.why_no_nvml() {
            why
        } else if self.origin() == Origin::Trace {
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

    /// A GPU's measured operations, if it has any.
    pub fn measured(&self, gpu: &Gpu) -> Option<&MeasuredGpu> {
        self.measured.gpus.get(&gpu.device.index)
    }

    /// A GPU's time by stack: measured if the measurements cover it, and otherwise estimated.
    pub fn gpu_time<'a>(&'a self, gpu: &'a Gpu) -> (&'a GpuTime, GpuTimeSource) {
        match self.measured.covering(gpu) {
            Some(measured) => (measured.gpu_time(), GpuTimeSource::Measured),
            None => (&gpu.estimate, GpuTimeSource::Estimated),
        }
    }

    /// Whether a measured GPU has also worked for other processes, for more than a moment.
    pub fn is_shared(&self, gpu: &Gpu) -> bool {
        self.measured.is_shared(gpu)
    }

    /// The totals of the measured operations, each at its full length.
    pub fn operations(&self) -> impl Iterator<Item = (&Device, &Work, Total)> {
        let gpus = self.gpus().filter_map(|gpu| Some((&gpu.device, self.measured(gpu)?)));
        gpus.flat_map(|(device, measured)| {
            measured.sums.iter().map(move |(work, tally)| (device, work, tally.total))
        })
    }
}
