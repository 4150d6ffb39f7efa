//! Records about the recording itself: its segments, progress, cost and losses.
//! A tag here is part of the format.

use prost::{Enumeration, Message};

/// Starts a part of the file that can be read without the ones before it.
#[derive(Clone, PartialEq, Message)]
pub struct Segment {
    /// When it begins.
    #[prost(uint64, tag = "1")]
    pub start: u64,
    /// The wall clock at time zero, in nanoseconds since the Unix epoch.
    #[prost(uint64, tag = "2")]
    pub unix_origin: u64,
    /// The name of the recorded machine.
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
    /// Whether PyTorch's tensors, ranges and steps were looked for.
    #[prost(bool, tag = "7")]
    pub follows_pytorch: bool,
}

/// What a [`Note`] is about. Readers ask `Provenance`, which interprets these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Topic {
    /// Anything else.
    General = 0,
    /// Why there are no readings from any GPU.
    NoDevices = 1,
    /// Why it was made without eBPF, and what it therefore lacks.
    NoEbpf = 2,
    /// Why GPU operations were not measured, though that was asked for.
    NotMeasured = 3,
    /// That it was read from a `torch.profiler` trace, and what it therefore lacks.
    Trace = 4,
    /// Why some process's tensors are missing, for all or part of the time.
    NoTensors = 5,
}

/// Says what is missing from the recording, and why.
#[derive(Clone, PartialEq, Message)]
pub struct Note {
    /// A [`Topic`].
    #[prost(enumeration = "Topic", tag = "1")]
    pub topic: i32,
    /// One sentence for the user, with no full stop.
    #[prost(string, tag = "2")]
    pub text: String,
}

/// Why events were lost or damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Enumeration)]
pub enum LossCause {
    /// A cause that a later gpuprof added.
    Other = 0,
    /// The ring buffer from the eBPF program was full.
    RingFull = 1,
    /// The table of followed processes was full.
    TooManyProcesses = 2,
    /// A stack's frames never arrived.
    StackLost = 3,
    /// A Python stack was too deep, and lacks its outer frames.
    StackTruncated = 4,
    /// A Python stack could not be read.
    StackUnreadable = 5,
    /// A code object was gone before its name was read.
    CodeGone = 6,
    /// A call was of a function that could not be identified.
    UnknownFunction = 7,
    /// A native stack was not copied.
    NativeNotCopied = 8,
    /// A native stack could not be unwound to its root.
    NativeCutShort = 9,
    /// A stack changed while it was polled.
    StackChanging = 10,
    /// A call's arguments could not be read.
    ArgumentsUnread = 11,
    /// A call that creates or destroys a handle, a context or an allocation was lost.
    Bookkeeping = 12,
    /// Measured operations were dropped.
    OperationsDropped = 13,
    /// CUPTI reported operations without their times.
    OperationsUntimed = 14,
    /// Launches were seen for which no operation was measured.
    LaunchesUnmeasured = 15,
}

/// Events lost or damaged since the last record of this cause.
#[derive(Clone, PartialEq, Message)]
pub struct Loss {
    /// When they were counted.
    #[prost(uint64, tag = "1")]
    pub time: u64,
    /// A [`LossCause`].
    #[prost(enumeration = "LossCause", tag = "2")]
    pub cause: i32,
    /// How many.
    #[prost(uint64, tag = "3")]
    pub count: u64,
}

/// Says that the recording is complete up to `time`, and what it has cost so far.
#[derive(Clone, PartialEq, Message)]
pub struct Checkpoint {
    /// All that happened before this has been written.
    #[prost(uint64, tag = "1")]
    pub time: u64,
    /// Whether the recorder stopped here in good order.
    #[prost(bool, tag = "2")]
    pub is_last: bool,
    /// The agent's CPU time. That of the probes is spent in the job.
    #[prost(uint64, tag = "3")]
    pub agent_cpu: u64,
    /// The most memory that the agent has used.
    #[prost(uint64, tag = "4")]
    pub agent_peak_bytes: u64,
    /// `None` without probes.
    #[prost(message, optional, tag = "5")]
    pub cost: Option<Cost>,
}

impl Checkpoint {
    /// Whether launches have been probed only in windows, so that some [`Pause`](super::Pause)s are missing.
    pub(crate) fn has_unprobed_launches(&self) -> bool {
        self.cost.is_some_and(|cost| cost.unprobed_launches > 0)
    }
}

/// What the probes have cost the job so far, and what was skipped to limit that.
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
    /// The largest share of a CPU that following tensors took in any process. The budget does not limit it.
    #[prost(float, tag = "6")]
    pub tensor_share: f32,
}
