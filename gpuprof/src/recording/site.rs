//! Which thread did what, and where.

use prost::Enumeration;

use super::Stack;

/// What a [`Sum`](super::Sum) or a [`Wait`](super::Wait) measures.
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
    /// Call: any other, such as starting the driver, or making or ending a context.
    SetUp = 23,
    /// Call: a question whether an event or a stream is done.
    Query = 24,
    /// Call: a launch, copy, memset or allocation that went into a graph, and did not run.
    Captured = 25,
}

impl Activity {
    /// Whether it is a state of a thread, and not a call.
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

/// A thread, its stack and what it was doing. A call's stack ends in the function that was called,
/// and then in frames that describe the call, such as its kernel or its error.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    /// A [`Thread::key`](super::Thread::key).
    pub thread: u32,
    /// The thread's stack at the time.
    pub stack: Stack,
    /// The thread's state, or the kind of call that it made.
    pub activity: Activity,
}

/// Something, and the call that created it.
#[derive(Clone, Debug, PartialEq)]
pub struct WithSite<T> {
    /// That call. Its thread is zero if the call was not seen.
    pub site: Site,
    /// The context, allocation or operation itself.
    pub what: T,
}
