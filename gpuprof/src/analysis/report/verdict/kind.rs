//! The kinds of verdict, and their names.

/// What holds a job back most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum VerdictKind {
    /// The GPU is kept busy.
    GpuBound,
    /// The GPU is idle in long gaps, while the job works or waits on the host.
    Starved,
    /// The GPU is idle in short gaps between launches.
    LaunchBound,
    /// The GPU is idle because the job keeps synchronising with it.
    SyncStalled,
    /// Collectives and waits for other ranks take the time.
    CommunicationBound,
    /// The GPU is idle while a launching thread waits for the GIL.
    GilBound,
    /// An allocation failed, and that process ended.
    OutOfMemory,
    /// The job is stuck.
    Hung,
    /// The job is on no GPU, and launched nothing.
    NoGpu,
    /// The job waited for requests for over half the recording.
    Waiting,
    /// The evidence does not decide.
    Unknown,
}

impl VerdictKind {
    /// As in `report --json`, such as `gpu-bound`.
    pub fn name(self) -> &'static str {
        self.name_and_title().0
    }

    /// The same in words.
    pub fn title(self) -> &'static str {
        self.name_and_title().1
    }

    fn name_and_title(self) -> (&'static str, &'static str) {
        match self {
            Self::GpuBound => ("gpu-bound", "GPU-bound"),
            Self::Starved => ("starved", "GPU starved"),
            Self::LaunchBound => ("launch-bound", "Launch-bound"),
            Self::SyncStalled => ("sync-stalled", "Stalled by synchronisation"),
            Self::CommunicationBound => ("communication-bound", "Communication-bound"),
            Self::GilBound => ("gil-bound", "GIL-bound"),
            Self::OutOfMemory => ("out-of-memory", "Out of memory"),
            Self::Hung => ("hung", "Hung"),
            Self::NoGpu => ("no-gpu", "No GPU used"),
            Self::Waiting => ("waiting", "Waiting for work"),
            Self::Unknown => ("unknown", "No verdict"),
        }
    }

    /// Whether its text gives shares of the working time.
    pub(super) fn rests_on_load(self) -> bool {
        !matches!(self, Self::NoGpu | Self::Hung | Self::OutOfMemory | Self::Waiting)
    }
}
