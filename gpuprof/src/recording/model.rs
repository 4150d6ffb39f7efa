//! The records. Times are nanoseconds since the recording began.
//!
//! Those that hold no stack are their own protobuf messages, so a tag here is part of the format.

use prost::{Enumeration, Message};

use super::{
    Allocation, Context, Curve, Detail, Device, DeviceReading, Free, Hole, Made, Operation,
    ProcessReading, Rank, Stack, Visibility,
};

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000 * MILLISECOND;
/// Frequent events are summed over periods of this length.
pub const SUM_PERIOD: u64 = 100 * MILLISECOND;
/// Longer waits are timed events, and shorter ones are summed.
pub const LONG_WAIT: u64 = MILLISECOND;
/// A longer time between two launches of one thread is a [`Pause`].
pub const LONG_PAUSE: u64 = MILLISECOND;

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    // Names. A later one with the same key replaces the earlier.
    Segment(Segment),
    Process(Process),
    Thread(Thread),
    Device(Device),
    Note(Note),
    Context(Made<Context>),
    Source(Source),

    Sum(Sum),

    // Timed events.
    Wait(Wait),
    Pause(Pause),
    Allocation(Made<Allocation>),
    Free(Free),
    Operation(Made<Operation>),
    Hole(Hole),

    // Counters.
    DeviceReading(DeviceReading),
    ProcessReading(ProcessReading),
    Loss(Loss),
    Curve(Curve),
    Checkpoint(Checkpoint),
}

/// Starts a stretch of the file that can be read without the ones before it.
#[derive(Clone, PartialEq, Message)]
pub struct Segment {
    #[prost(uint64, tag = "1")]
    pub start: u64,
    /// The wall clock at time zero, in nanoseconds since the Unix epoch.
    #[prost(uint64, tag = "2")]
    pub unix_origin: u64,
    #[prost(string, tag = "3")]
    pub host: String,
    /// The version of gpuprof that wrote it.
    #[prost(string, tag = "4")]
    pub recorder: String,
    /// CPU samples a second.
    #[prost(uint32, tag = "5")]
    pub sample_rate: u32,
    /// Whether GPU operations were to be measured.
    #[prost(bool, tag = "6")]
    pub has_operations: bool,
}

/// One program run under one PID: `exec` ends one and starts another.
#[derive(Clone, PartialEq, Message)]
pub struct Process {
    /// Unique in the recording, as PIDs are not. Never zero.
    #[prost(uint32, tag = "1")]
    pub key: u32,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    /// The key of the process that forked or became this one, or zero.
    #[prost(uint32, tag = "3")]
    pub parent: u32,
    /// With its values masked, or under `--source full` only likely secrets.
    #[prost(string, repeated, tag = "4")]
    pub command: Vec<String>,
    /// Such as `3.12`, or empty if no interpreter was found.
    #[prost(string, tag = "5")]
    pub python: String,
    /// Whether it has libcuda mapped.
    #[prost(bool, tag = "6")]
    pub has_driver: bool,
    #[prost(uint64, tag = "7")]
    pub start: u64,
    #[prost(uint64, optional, tag = "8")]
    pub end: Option<u64>,
    /// Read once NVML has shown it on a GPU.
    #[prost(message, optional, tag = "9")]
    pub visibility: Option<Visibility>,
    /// As its variables have it, so a rank's workers and its launcher have one too.
    #[prost(message, optional, tag = "10")]
    pub rank: Option<Rank>,
    /// Empty in a file, whose segments have it. A reader fills it in where labels need it.
    #[prost(string, tag = "11")]
    pub host: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Thread {
    /// Unique in the recording. Never zero.
    #[prost(uint32, tag = "1")]
    pub key: u32,
    /// A [`Process::key`].
    #[prost(uint32, tag = "2")]
    pub process: u32,
    #[prost(uint32, tag = "3")]
    pub tid: u32,
    /// The kernel's name for it.
    #[prost(string, tag = "4")]
    pub name: String,
    #[prost(uint64, tag = "5")]
    pub start: u64,
    #[prost(uint64, optional, tag = "6")]
    pub end: Option<u64>,
    /// What `threading` calls it, or empty.
    #[prost(string, tag = "7")]
    pub python_name: String,
    /// Where a segment repeats it: the time of its last launch before that.
    #[prost(uint64, optional, tag = "8")]
    pub last_launch: Option<u64>,
    /// When it last took a signal that is sent to end a process, such as SIGINT or SIGKILL.
    #[prost(uint64, optional, tag = "9")]
    pub signalled: Option<u64>,
}

impl Thread {
    pub fn shown_name(&self, process: &Process) -> &str {
        match self.python_name.as_str() {
            "" if self.tid == process.pid && !process.python.is_empty() => "MainThread",
            "" => &self.name,
            name => name,
        }
    }
}

/// Lines in a row from one of the job's files.
#[derive(Clone, PartialEq, Message)]
pub struct Source {
    /// As frames have it.
    #[prost(string, tag = "1")]
    pub file: String,
    #[prost(uint32, tag = "2")]
    pub first_line: u32,
    #[prost(string, repeated, tag = "3")]
    pub lines: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Topic {
    General = 0,
    /// Why there are no readings from any GPU.
    NoDevices = 1,
    /// Why it was made without eBPF, and what it therefore lacks.
    NoEbpf = 2,
    /// Why GPU operations were not measured, though that was asked for.
    NotMeasured = 3,
    /// That it was read from a `torch.profiler` trace, and what it therefore lacks.
    Trace = 4,
}

/// Says what is missing from the recording, and why.
#[derive(Clone, PartialEq, Message)]
pub struct Note {
    #[prost(enumeration = "Topic", tag = "1")]
    pub topic: i32,
    #[prost(string, tag = "2")]
    pub text: String,
}

impl Record {
    pub fn note(topic: Topic, text: String) -> Self {
        Self::Note(Note { topic: topic.into(), text })
    }
}

/// What a [`Sum`] or a [`Wait`] measures.
///
/// The states never overlap, and add up to a thread's time. The calls overlap the states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
pub enum Activity {
    /// State: running, and not for a wait on the GPU. The count is of samples.
    Running = 0,
    /// State: ready to run, with no CPU to run on.
    WaitingForCpu = 1,
    /// State: asleep in the kernel, for none of the reasons below.
    Blocked = 2,
    /// State: spinning or asleep in a driver call until the GPU gets further.
    WaitingForGpu = 3,
    /// State: asleep until another thread lets go of the GIL.
    WaitingForGil = 4,
    /// State: asleep until a set time, or a signal.
    Sleeping = 5,
    /// State: asleep on a lock, a condition or a semaphore.
    WaitingForLock = 6,
    /// State: asleep on a pipe, a socket or a terminal.
    WaitingForStream = 7,
    /// State: asleep on a file system, or on a page that it must bring in.
    WaitingForDisk = 8,
    /// State: asleep until a child process ends.
    WaitingForChild = 9,
    /// State: running or blocked, but not for the GPU. A trace does not say which.
    Traced = 10,
    /// State: asleep until a client connects, or something comes on stdin.
    WaitingForRequest = 11,
    /// State: waiting in a collective, on the host. Readers tell it by the stack; no file has it.
    WaitingForRanks = 12,
    /// State: any of the others. The events that would tell were lost.
    Unknown = 15,
    /// Call: a launch of a kernel or a graph.
    Launch = 16,
    /// Call: a synchronisation.
    Synchronize = 17,
    /// Call: a copy.
    Copy = 18,
    /// Call: an ioctl.
    Ioctl = 19,
    /// Call: a memset.
    Set = 20,
    /// Call: an allocation.
    Allocate = 21,
    /// Call: a step in giving memory back.
    Free = 22,
    /// Call: starting the driver, or making or ending a context.
    SetUp = 23,
    /// Call: a question whether an event or a stream is done.
    Query = 24,
    /// Call: a launch, copy, memset or allocation that went into a graph, and did not run.
    Captured = 25,
}

impl Activity {
    pub fn is_state(self) -> bool {
        (self as i32) < Self::Launch as i32
    }

    /// Whether the thread is asleep for a reason other than the GPU or the GIL.
    pub fn is_blocked(self) -> bool {
        use Activity::*;
        matches!(
            self,
            Blocked
                | Sleeping
                | WaitingForLock
                | WaitingForStream
                | WaitingForDisk
                | WaitingForChild
                | WaitingForRequest
                | WaitingForRanks
        )
    }

    /// Whether a thread that does this uses CUDA. One that only queries is a watchdog.
    pub fn uses_cuda(self) -> bool {
        self == Self::WaitingForGpu
            || !self.is_state() && !matches!(self, Self::Ioctl | Self::Query)
    }
}

/// Who did what, and where. A call ends `stack`, but for the frames that describe it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    /// A [`Thread::key`].
    pub thread: u32,
    pub stack: Stack,
    pub activity: Activity,
}

/// Like events that began in one [`SUM_PERIOD`].
#[derive(Clone, Debug, PartialEq)]
pub struct Sum {
    pub site: Site,
    pub detail: Detail,
    /// When the first of them began.
    pub first: u64,
    /// When the last of them began.
    pub last: u64,
    pub count: u64,
    pub duration: u64,
    /// How many real events each recorded one stands for. 1 unless they were thinned.
    pub weight: f32,
}

impl Sum {
    pub fn weighted_count(&self) -> u64 {
        (self.count as f64 * f64::from(self.weight)).round() as u64
    }

    pub fn weighted_duration(&self) -> u64 {
        (self.duration as f64 * f64::from(self.weight)).round() as u64
    }
}

/// A wait longer than [`LONG_WAIT`].
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub site: Site,
    pub start: u64,
    /// `None` while it lasts. The thread's next `Wait` replaces such a one.
    pub end: Option<u64>,
}

/// A thread launched nothing for longer than [`LONG_PAUSE`], and then launched again.
#[derive(Clone, PartialEq, Message)]
pub struct Pause {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint64, tag = "2")]
    pub start: u64,
    #[prost(uint64, tag = "3")]
    pub end: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Enumeration)]
pub enum LossCause {
    /// A cause that a later gpuprof added.
    Other = 0,
    RingFull = 1,
    TooManyProcesses = 2,
    StackLost = 3,
    StackTruncated = 4,
    StackUnreadable = 5,
    CodeGone = 6,
    UnknownFunction = 7,
    NativeNotCopied = 8,
    NativeCutShort = 9,
    StackChanging = 10,
    ArgumentsUnread = 11,
    Bookkeeping = 12,
    OperationsDropped = 13,
    OperationsUntimed = 14,
    LaunchesUnmeasured = 15,
}

/// Events lost or damaged since the last record of this cause.
#[derive(Clone, PartialEq, Message)]
pub struct Loss {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    #[prost(enumeration = "LossCause", tag = "2")]
    pub cause: i32,
    #[prost(uint64, tag = "3")]
    pub count: u64,
}

/// Says that the recording is whole up to `time`, and what it has cost so far.
#[derive(Clone, PartialEq, Message)]
pub struct Checkpoint {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    /// Whether the recorder stopped here in good order.
    #[prost(bool, tag = "2")]
    pub is_last: bool,
    /// The agent's CPU time. That of the probes is spent in the job.
    #[prost(uint64, tag = "3")]
    pub agent_cpu: u64,
    #[prost(uint64, tag = "4")]
    pub agent_peak_bytes: u64,
    /// `None` without probes.
    #[prost(message, optional, tag = "5")]
    pub cost: Option<Cost>,
}

impl Checkpoint {
    /// Whether launches have been probed only in windows, so that some [`Pause`]s are missing.
    pub fn has_unprobed_launches(&self) -> bool {
        self.cost.is_some_and(|cost| cost.unprobed_launches > 0)
    }
}

/// What the probes have cost the job so far, and what was left out to keep that down.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Cost {
    /// The share of a thread's time that they were allowed.
    #[prost(float, optional, tag = "1")]
    pub budget: Option<f32>,
    /// An estimate of the largest share that they took of any thread's.
    #[prost(float, tag = "2")]
    pub thread_share: f32,
    /// Calls and ioctls that were counted, but whose stacks were not taken.
    #[prost(uint64, tag = "3")]
    pub skipped_calls: u64,
    /// An estimate of the context switches that were not sent.
    #[prost(uint64, tag = "4")]
    pub skipped_switches: u64,
    /// An estimate of the launches that were made between windows.
    #[prost(uint64, tag = "5")]
    pub unprobed_launches: u64,
}
