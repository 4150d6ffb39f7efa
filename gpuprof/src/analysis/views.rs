//! The views: each is a set of weighted paths, root first.

use super::{
    gpu_time::{Certainty, GpuTimeSource, Share, Work},
    gpu_usage::{Location, gpu_usage, locate, locate_ordinal, untraced_at_peak},
    profile::Profile,
    series::History,
};
use crate::recording::{
    Activity, DataKind, Detail, Device, Frame, LossCause, MemoryKind, Origin, Process, Site, Stack,
    Thread,
};

/// Ends the path of estimated GPU time that stays on the common caller of several launches.
pub(super) const NOT_TOLD_APART: &str = "lines not told apart without --kernel-times";

/// What a flame graph or an export counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum View {
    /// CPU time, waits of main threads and of threads that use CUDA, and each GPU's time
    #[default]
    Time,
    /// CPU time only
    Cpu,
    /// All the time of all threads
    Wall,
    /// Time spent waiting for the GIL
    Gil,
    /// GPU busy time, under the code that launched work
    Gpu,
    /// GPU idle time, under what the threads that feed it were doing
    GpuIdle,
    /// Measured kernels, copies and memsets at their full lengths, though they may overlap
    Kernels,
    /// Launches of kernels and graphs
    Launches,
    /// Requests to NVIDIA's kernel driver
    Ioctls,
    /// Bytes copied, by direction
    Copies,
    /// GPU memory at each process's peak, under the lines that allocated it
    GpuMemory,
    /// PyTorch's live tensors at their peak, under the lines that made them
    Tensors,
}

/// The unit of a [`View`]'s weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Time.
    Nanoseconds,
    /// A count of driver calls.
    Calls,
    /// An amount of memory.
    Bytes,
}

/// One step of a path.
#[derive(Clone, Copy)]
pub enum Node<'a> {
    Gpu(&'a Device, GpuTimeSource),
    Process(&'a Process),
    Thread(&'a Process, &'a Thread),
    Frame(&'a Frame),
    Wait(Activity),
    /// Which way a copy goes.
    Copy(&'a Detail),
    /// The GPU that holds some memory.
    Holder(Option<Location<'a>>),
    /// The same, where only the process's own number for it is known.
    CudaIndex(u32),
    /// `None` for what NVML counts and we have not traced.
    Memory(Option<MemoryKind>),
    /// Ends the path of some tensors.
    Tensors,
    /// A few words that qualify, or stand in for, what follows.
    Mark(&'static str),
}

impl View {
    /// The unit of its weights.
    pub fn unit(self) -> Unit {
        match self {
            Self::Time | Self::Cpu | Self::Wall | Self::Gil => Unit::Nanoseconds,
            Self::Gpu | Self::GpuIdle | Self::Kernels => Unit::Nanoseconds,
            Self::Launches | Self::Ioctls => Unit::Calls,
            Self::Copies | Self::GpuMemory | Self::Tensors => Unit::Bytes,
        }
    }

    /// Whether its weights are levels at a peak, which do not add up over time.
    pub(crate) fn is_level(self) -> bool {
        matches!(self, Self::GpuMemory | Self::Tensors)
    }

    /// The kind of data that it is made of, if there is only one that it can use.
    fn needs(self) -> Option<DataKind> {
        match self {
            Self::Cpu => Some(DataKind::CpuSamples),
            Self::Gil => Some(DataKind::Waits),
            Self::Launches | Self::Copies => Some(DataKind::DriverCalls),
            Self::Ioctls => Some(DataKind::Ioctls),
            Self::GpuMemory => Some(DataKind::Allocations),
            Self::Tensors => Some(DataKind::Tensors),
            Self::Time | Self::Wall | Self::Gpu | Self::GpuIdle | Self::Kernels => None,
        }
    }

    /// Whether it has this among what the threads did.
    pub(super) fn shows(self, profile: &Profile, site: &Site, detail: &Detail) -> bool {
        match (self, site.activity) {
            (Self::Time, _) => profile.holds_up_job(site),
            (Self::Cpu, Activity::Running) | (Self::Gil, Activity::WaitingForGil) => true,
            (Self::Wall, activity) => activity.is_state(),
            (Self::Launches, Activity::Launch) | (Self::Ioctls, Activity::Ioctl) => true,
            (Self::Copies, Activity::Copy) => detail.status == 0,
            _ => false,
        }
    }

    /// Calls `visit` with each path and its weight. A path may come more than once.
    pub(crate) fn visit<'a>(self, profile: &'a Profile, mut visit: impl FnMut(&[Node<'a>], u64)) {
        let mut is_shown = profile.form().filter(&profile.ownership);
        let mut shown = Vec::new();
        self.visit_histories(profile, |path, weight, _| {
            shown.clear();
            shown.extend(
                path.iter().filter(|node| !matches!(node, Node::Frame(frame) if !is_shown(frame))),
            );
            visit(&shown, weight);
        });
    }

    /// These paths have all frames that the profile has kept, whether it shows them or not.
    pub(crate) fn visit_histories<'a>(
        self,
        profile: &'a Profile,
        mut visit: impl FnMut(&[Node<'a>], u64, History<'a>),
    ) {
        if self == Self::GpuMemory {
            return visit_memory(profile, visit);
        } else if self == Self::Tensors {
            return visit_tensors(profile, visit);
        }
        for ((site, detail), tally) in &profile.by_site {
            if !self.shows(profile, site, detail) {
                continue;
            }
            let mut path = match profile.names.owner(site.thread) {
                Some((process, thread)) => {
                    vec![Node::Process(process), Node::Thread(process, thread)]
                }
                None => vec![Node::Mark("unknown thread")],
            };
            push_site(&mut path, site);
            path.extend((self == Self::Copies).then_some(Node::Copy(detail)));
            visit(&path, tally.series.total, History::Accrued(&tally.series));
        }

        for gpu in profile.gpus().filter(|_| self == Self::Kernels) {
            for (work, tally) in
                profile.measured(gpu).into_iter().flat_map(|measured| &measured.sums)
            {
                let path =
                    work_path(profile, vec![Node::Gpu(&gpu.device, GpuTimeSource::Sums)], work);
                visit(&path, tally.series.total, History::Accrued(&tally.series));
            }
        }
        let wanted = match self {
            Self::Time => |_: &Share| true,
            Self::Gpu => Share::is_busy,
            Self::GpuIdle => Share::is_idle,
            _ => return,
        };
        for gpu in profile.gpus() {
            let (time, basis) = profile.gpu_time(gpu);
            let is_shared = basis == GpuTimeSource::Measured && profile.is_shared(gpu);
            for (share, series) in time.series().filter(|(share, _)| wanted(share)) {
                let path = gpu_path(profile, Node::Gpu(&gpu.device, basis), share, is_shared);
                visit(&path, series.total, History::Accrued(series));
            }
        }
    }

    /// Why this view of the profile would have nothing in it.
    pub(crate) fn why_empty(self, profile: &Profile) -> &str {
        let has_driver = profile.names.processes.values().any(|process| process.has_driver);
        let is_trace = profile.origin() == Origin::Trace;
        let lacks_data = self.needs().is_some_and(|kind| !profile.can_hold(kind));
        match self {
            _ if profile.names.processes.is_empty() => "no process was recorded",
            Self::Tensors => why_no_tensors(profile),
            _ if is_trace
                && lacks_data
                && let Some(limits) = profile.provenance.origin_limits() =>
            {
                limits
            }
            Self::Launches | Self::Copies if is_trace => {
                profile.why_no_gpu().unwrap_or("the trace has no such calls")
            }
            Self::Time | Self::Wall if is_trace => "nothing in the trace takes any time",
            Self::Gpu | Self::Kernels if profile.operations().next().is_some() => {
                "its GPU operations took no time"
            }
            Self::Time | Self::Cpu | Self::Wall => {
                "the job was never found running; it was asleep, or too brief"
            }
            Self::Gil => "no thread waited for the GIL",
            Self::Gpu => profile.why_no_gpu().unwrap_or("NVML never showed the job's GPUs busy"),
            Self::GpuIdle => profile.why_no_gpu().unwrap_or("the job's GPUs were never seen idle"),
            Self::Kernels => why_not_measured(profile),
            _ if lacks_data => "it was recorded without eBPF, which alone sees calls",
            _ if !has_driver => "the job has not loaded libcuda.so, so it has not used CUDA",
            Self::Launches => "the job launched nothing while it was recorded",
            Self::Copies => "the job copied nothing while it was recorded",
            Self::GpuMemory => {
                "the job allocated nothing while it was recorded, and NVML gave no figure for it"
            }
            Self::Ioctls => {
                "the job made no NVIDIA ioctl; most come when it starts or takes memory"
            }
        }
    }
}

fn why_not_measured(profile: &Profile) -> &str {
    match profile.provenance.why_not_measured() {
        Some(why) => why,
        None if profile.can_hold(DataKind::MeasuredOperations) => {
            profile.why_no_gpu().unwrap_or("the job ran nothing on a GPU")
        }
        None => "kernels are measured only by `gpuprof record --kernel-times -- COMMAND`",
    }
}

fn why_no_tensors(profile: &Profile) -> &str {
    match profile.origin() {
        _ if let Some(why) = profile.provenance.why_no_tensors() => why,
        Origin::Trace => {
            "the trace has no memory events of a GPU; record it with profile_memory=True"
        }
        Origin::Polled => "it was recorded without eBPF, which alone sees tensors",
        Origin::Ebpf if !profile.can_hold(DataKind::Tensors) => {
            "it was recorded by an earlier gpuprof, which did not follow tensors"
        }
        Origin::Ebpf => {
            "PyTorch made and freed no tensor on a GPU while the job was recorded; --view gpu-memory has \
             what the driver was asked for"
        }
    }
}

/// What to call the tensors that have no stack.
pub fn unattributed_name(profile: &Profile) -> &'static str {
    match profile.losses.contains_key(&LossCause::RingFull) {
        true => "made before the recording, or before events were lost",
        false => "made before the recording",
    }
}

fn visit_tensors<'a>(profile: &'a Profile, mut visit: impl FnMut(&[Node<'a>], u64, History<'a>)) {
    for (&(key, ordinal), tensors) in &profile.tensors.devices {
        let Some(process) = profile.names.processes.get(&key) else { continue };
        let location = locate_ordinal(profile, key, ordinal);
        let gpu =
            if location.is_some() { Node::Holder(location) } else { Node::CudaIndex(ordinal) };
        let root = [Node::Process(process), gpu];
        for (group, at_peak) in tensors.groups() {
            let mut path = root.to_vec();
            push_stack(&mut path, &group.stack);
            path.push(Node::Tensors);
            visit(&path, at_peak, group.history());
        }
        let path = [root, [Node::Mark(unattributed_name(profile)), Node::Tensors]].concat();
        visit(&path, tensors.unattributed_at_peak(), tensors.unattributed.history());
    }
}

fn visit_memory<'a>(profile: &'a Profile, mut visit: impl FnMut(&[Node<'a>], u64, History<'a>)) {
    for (key, memory) in &profile.memory.processes {
        let Some(process) = profile.names.processes.get(key) else { continue };
        for (origin, at_peak, _) in memory.origins() {
            let location = locate(profile, *key, origin.device_ref);
            let mut path = vec![Node::Process(process), Node::Holder(location)];
            push_stack(&mut path, &origin.stack);
            path.push(Node::Memory(Some(origin.kind)));
            visit(&path, at_peak, memory.history(origin));
        }
    }
    for usage in gpu_usage(profile) {
        let holder = Node::Holder(Some(Location { device: usage.device, is_inferred: false }));
        let Some(balance) = usage.near_peak else { continue };
        let mut path = vec![Node::Process(usage.process), holder];
        path.extend(
            (balance.unplaced > 0).then_some(Node::Mark("may include that of the unknown GPU")),
        );
        path.push(Node::Memory(None));
        visit(&path, untraced_at_peak(profile, &usage, balance), History::Unknown);
    }
}

fn work_path<'a>(profile: &'a Profile, mut path: Vec<Node<'a>>, work: &'a Work) -> Vec<Node<'a>> {
    path.extend(profile.names.processes.get(&work.process).map(Node::Process));
    push_stack(&mut path, &work.site.stack);
    match work.site.activity {
        Activity::Copy => path.push(Node::Copy(&work.detail)),
        Activity::Set => path.push(Node::Mark("memset")),
        _ => {}
    }
    path
}

/// `is_shared` says that the GPU's idle time is only that in which the job left it alone.
fn gpu_path<'a>(
    profile: &'a Profile,
    gpu: Node<'a>,
    share: &'a Share,
    is_shared: bool,
) -> Vec<Node<'a>> {
    let mut path = vec![gpu];
    if share.is_idle() {
        path.push(Node::Mark("idle"));
        path.extend(is_shared.then_some(Node::Mark("or busy for other processes")));
    }
    match share {
        Share::Work(work) => return work_path(profile, path, work),
        Share::NotMeasured => path.push(Node::Mark("not measured")),
        Share::Queued(work) => {
            path.push(Node::Mark("work already queued"));
            return work_path(profile, path, work);
        }
        Share::Idle(None) => {}
        Share::Job { process, line, is_common, certainty, may_be_other_gpu } => {
            if *certainty == Certainty::MayIncludeOthers {
                path.push(Node::Mark("may include other processes"));
            }
            path.extend(profile.names.processes.get(process).map(Node::Process));
            if *may_be_other_gpu
                && profile.gpus().filter(|gpu| gpu.worked_for(*process)).count() > 1
            {
                path.push(Node::Mark("launches to any of its GPUs"));
            }
            match line {
                None if !profile.can_hold(DataKind::DriverCalls) => {
                    path.push(Node::Mark("lines unknown without eBPF"))
                }
                None => path.push(Node::Mark("no launch seen")),
                Some(line) if line.depth() == 0 && !is_common => {
                    path.push(Node::Mark("no Python stack"));
                }
                Some(line) => push_stack(&mut path, profile.model_lines.of(line)),
            }
            path.extend(is_common.then_some(Node::Mark(NOT_TOLD_APART)));
        }
        Share::Others => path.push(Node::Mark("other processes")),
        Share::Unselected => path.push(Node::Mark("not selected")),
        Share::Unknown => path.push(Node::Mark("owner unknown")),
        Share::Idle(Some(site)) => {
            path.extend(profile.names.owner(site.thread).map(|owner| Node::Process(owner.0)));
            push_site(&mut path, site);
        }
    }
    path
}

fn push_site<'a>(path: &mut Vec<Node<'a>>, site: &'a Site) {
    push_stack(path, &site.stack);
    if site.activity.is_state() && !matches!(site.activity, Activity::Running | Activity::Traced) {
        path.push(Node::Wait(site.activity));
    }
}

fn push_stack<'a>(path: &mut Vec<Node<'a>>, stack: &'a Stack) {
    let root = path.len();
    path.extend(stack.frames().map(Node::Frame));
    path[root..].reverse();
}
