//! What a probed function does, which decides how its calls are recorded.

use super::waits::{Backlog, Waits, is_staged_upload};
use crate::recording::{Activity, Detail, Direction, HostMemory, MemoryKind};

/// What a function does, in terms of its [`Parameter`](super::parameters::Parameter)s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A function of another library, which may call the driver. The calls inside it are recorded as
    /// usual. It gets only a count and a time, is never thinned, and has no frame in the time views.
    Enclosing,

    /// A function that only tells of something in PyTorch. Its return is never probed, since C++
    /// exceptions cannot pass a return probe.
    Hook(Hook),

    /// A function of the driver that changes nothing that gpuprof follows. It gets a count, a time
    /// and a status, under [`Activity::SetUp`]. All roles below are for the driver too.
    Other,

    LaunchKernel,
    LaunchGraph,
    Synchronize,
    Query,
    Copy(Waits),
    /// With the size of an element.
    Set(u64),
    /// Has the driver call the program back when a stream gets that far.
    HostCallback,

    Allocate(MemoryKind),
    Free,
    /// These four keep virtual memory alive, or let it go.
    Map,
    Unmap,
    RetainHandle,
    ReleaseHandle,
    /// Returns an address in device memory that this process did not allocate.
    Borrow,

    GetUuid,
    CreateContext,
    DestroyContext,
    RetainPrimary,
    ReleasePrimary,
    ResetPrimary,
    /// Gives another handle for the same context.
    AliasContext,
    SetContext,
    PushContext,
    PopContext,

    /// Pairs a kernel's name with its handle. One is an argument, and the other is returned.
    Name,
    /// The same, for a handle that outlives any context.
    NameInLibrary,
    /// Returns a handle that is derived from another: a kernel's function, or a library's module.
    Derive,
    Unload,

    BeginCapture,
    EndCapture,
    /// These two draw other streams into a capture.
    RecordEvent,
    AwaitEvent,
}

/// What a [`Role::Hook`] tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// The caching allocator has made or freed a tensor.
    Tensor,
    /// It is about to raise `OutOfMemoryError`.
    OutOfMemory,
    OpenRange(RangeKind),
    /// Ends the thread's latest range of that kind.
    CloseRange(RangeKind),
    /// A backward pass is asked for.
    Backward,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeKind {
    RecordFunction,
    Nvtx,
}

impl Role {
    pub fn hook(self) -> Option<Hook> {
        if let Self::Hook(hook) = self { Some(hook) } else { None }
    }

    /// `None` for a call that only updates the state of the driver, and is not recorded.
    pub fn activity(self) -> Option<Activity> {
        use Role::*;
        Some(match self {
            LaunchKernel | LaunchGraph => Activity::Launch,
            Synchronize => Activity::Synchronize,
            Query => Activity::Query,
            Copy(_) => Activity::Copy,
            Set(_) => Activity::Set,
            Allocate(_) => Activity::Allocate,
            Free | Unmap | ReleaseHandle => Activity::Free,
            Enclosing | Other | CreateContext | DestroyContext | RetainPrimary | ReleasePrimary
            | ResetPrimary => Activity::SetUp,
            _ => return None,
        })
    }

    /// Whether it changes lasting state, so that losing it would make later results wrong.
    pub fn is_bookkeeping(self) -> bool {
        use Role::*;
        let is_work = matches!(self, LaunchKernel | LaunchGraph | Synchronize | Copy(_) | Set(_));
        let is_frequent = matches!(
            self,
            Enclosing
                | Hook(_)
                | Other
                | Query
                | SetContext
                | PushContext
                | PopContext
                | RecordEvent
                | AwaitEvent
                | HostCallback
        );
        !is_work && !is_frequent
    }

    /// Whether its time, its status or what it fills in is of any use.
    pub fn needs_return(self) -> bool {
        !matches!(self, Self::Hook(_) | Self::HostCallback | Self::PopContext | Self::EndCapture)
    }

    /// For a call of which nothing else is known.
    pub fn waits(self) -> Waits {
        self.waits_behind(Backlog::Long, &Detail::default())
    }

    /// For a call that began with this much work queued on the GPU.
    pub fn waits_behind(self, backlog: Backlog, detail: &Detail) -> Waits {
        let for_queue_space = match backlog {
            Backlog::Empty => Waits::Never,
            Backlog::Short => Waits::LOADING,
            Backlog::ShortWithGraph => Waits::SLOW,
            Backlog::Long => Waits::QUEUEING,
        };
        let for_queued_work = |waits| if backlog == Backlog::Empty { Waits::Never } else { waits };
        match self {
            Self::Synchronize => Waits::Always,
            Self::LaunchKernel | Self::Set(_) => for_queue_space,
            Self::LaunchGraph if backlog == Backlog::Long => for_queue_space,
            Self::LaunchGraph | Self::Free => for_queued_work(Waits::SLOW),
            Self::Copy(_) if detail.direction() == Direction::DeviceToDevice => for_queue_space,
            Self::Copy(_) if is_staged_upload(detail) => {
                for_queued_work(Waits::staging(detail.bytes.unwrap_or(0)))
            }
            Self::Copy(Waits::Always) => Waits::Always,
            Self::Copy(_) if detail.host() == HostMemory::Pinned => for_queue_space,
            Self::Copy(waits) if detail.direction() == Direction::DeviceToHost => waits,
            Self::Copy(waits) => for_queued_work(waits),
            _ => Waits::Never,
        }
    }
}
