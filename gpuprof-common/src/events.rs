//! The records in the ring buffer. Each starts with a [`Header`], whose `kind` selects the type.

use bytemuck::{Pod, Zeroable};

use crate::{
    python::{CodeFields, GcState, RawFrame},
    specs::ArgCapture,
    thinning::{BlockPosition, SkippedCalls},
};

/// The values of [`Header::kind`].
pub mod kind {
    /// A [`StackEvent`](super::Point): the CPU timer found the thread running.
    pub const SAMPLE: u32 = 1;
    /// A [`StackEvent`](super::Point): the thread left the CPU because it has to wait.
    pub const BLOCKED: u32 = 2;
    /// A [`StackEvent`](super::Point): the thread lost the CPU while it could still run.
    pub const PREEMPTED: u32 = 3;
    /// A bare [`Header`](super::Header): the thread is on a CPU again.
    pub const RESUMED: u32 = 4;
    /// A [`Call`](super::Call).
    pub const CALL: u32 = 5;
    /// A [`Return`](super::Return).
    pub const RETURN: u32 = 6;
    /// An [`Ioctl`](super::Ioctl).
    pub const IOCTL: u32 = 7;
    /// A [`Return`](super::Return) from an ioctl.
    pub const IOCTL_DONE: u32 = 8;
    /// A [`Task`](super::Task): a new process or thread.
    pub const FORK: u32 = 9;
    /// A [`Task`](super::Task): the process runs a new program.
    pub const EXEC: u32 = 10;
    /// A [`Task`](super::Task): a thread ended, and others live on.
    pub const THREAD_EXIT: u32 = 11;
    /// A [`Task`](super::Task): the last thread ended.
    pub const PROCESS_EXIT: u32 = 12;
    /// A [`Mapped`](super::Mapped).
    pub const MAPPED: u32 = 13;
    /// A [`NewStack`](super::NewStack), cut after its last frame.
    pub const NEW_STACK: u32 = 14;
    /// A [`NewCode`](super::NewCode).
    pub const NEW_CODE: u32 = 15;
    /// A bare [`Header`](super::Header): the thread's wait is over, and it wants a CPU.
    pub const WOKEN: u32 = 16;
    /// A [`StackPage`](super::StackPage).
    pub const STACK_PAGE: u32 = 17;
    /// A [`KernelStack`](super::KernelStack).
    pub const KERNEL_STACK: u32 = 18;
    /// A [`Contents`](super::Contents), cut after its last byte.
    pub const CONTENTS: u32 = 19;
    /// A bare [`Header`](super::Header): the thread takes a signal that is sent to end a process.
    pub const SIGNALLED: u32 = 20;
}

/// The stack id of a thread that is running no Python code.
pub const NO_STACK: u64 = 0;
/// The stack id of an event whose stack could not be sent.
pub const LOST_STACK: u64 = 1;
/// Deeper stacks lose their outermost frames.
pub const MAX_FRAMES: usize = 512;
/// Bounds a walk. Every frame may come with an entry mark, and one more step finds the end.
pub const MAX_STEPS: usize = 2 * MAX_FRAMES + 4;
/// The smallest size of a page of memory. Larger pages are read in pieces of this size.
pub const PAGE: usize = 4096;
/// At most this much of a native stack is copied.
pub const MAX_STACK_PAGES: usize = 32;
/// At most this much of what an argument points to is copied. PyTorch's longest kernel name is half.
pub const MAX_CONTENTS: usize = 8192;

/// What happened, to whom, and when.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Header {
    /// One of [`kind`].
    pub kind: u32,
    /// The process, as numbered in the agent's PID namespace.
    pub pid: u32,
    /// The thread, numbered likewise.
    pub tid: u32,
    /// How many events of this thread have been dropped. See [`drop_slot`](crate::maps::drop_slot).
    pub drops: u32,
    /// `CLOCK_MONOTONIC` in nanoseconds.
    pub time: u64,
}

/// Where a thread's own code is, and what it has asked of the kernel.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Registers {
    /// The instruction pointer.
    pub ip: u64,
    /// The stack pointer.
    pub sp: u64,
    /// The frame pointer, in code that keeps one.
    pub bp: u64,
    /// The link register of arm64, which has the return address of a function that calls no other.
    pub link: u64,
    /// The number of the system call that it is in. Negative if none.
    pub syscall: i64,
    /// The first arguments of that call.
    pub arguments: [u64; 2],
}

/// The bits of [`StackEvent::flags`].
pub mod flag {
    /// The parts of its native stack were sent just before it.
    pub const HAS_NATIVE_STACK: u64 = 1;
    /// The thread's wait cannot be interrupted.
    pub const UNINTERRUPTIBLE: u64 = 2;
    /// Neither of its stacks was wanted.
    pub const WITHOUT_STACKS: u64 = 4;
    /// It was sent after its sleep had ended, so it has no kernel frames.
    pub const LATE: u64 = 8;
    /// Its native stack was neither sent nor checked. It is assumed to be the first with its id.
    pub const ASSUMED: u64 = 16;
    /// Its native stack was not wanted.
    pub const WITHOUT_NATIVE_STACK: u64 = 32;
}

/// A thread's registers and stacks at one instant.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StackEvent {
    /// The common part.
    pub header: Header,
    /// The id of an earlier [`NewStack`], or [`NO_STACK`] or [`LOST_STACK`].
    pub stack: u64,
    /// Shared by events with the same native stack, which only the first few send. Zero if not shared.
    pub native_stack_id: u64,
    /// Some of [`flag`].
    pub flags: u64,
    /// The thread's own CPU clock, if it is leaving the CPU.
    pub cpu_clock: u64,
    /// What the garbage collector is doing.
    pub collector: GcState,
    /// How many nanoseconds the eBPF program spent on this event.
    pub cost: u64,
    /// Which skipped events it stands for.
    pub block_position: BlockPosition,
    /// Zero unless the thread's calls are thinned.
    pub skipped: SkippedCalls,
    /// The thread's registers.
    pub registers: Registers,
}

/// The thread entered a probed function.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Call {
    /// Where it was called from.
    pub stack_event: StackEvent,
    /// Those in registers, and the rest from the stack. The function may have fewer.
    pub arguments: [u64; 9],
}

impl Call {
    /// In a hook's call, this argument is its process's [`TensorDrops`].
    pub const TENSOR_DROPS: usize = 8;
}

/// How many allocations and frees of tensors have been dropped. The program adds to it as one word.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct TensorDrops {
    /// Of those under [`HUGE_TENSOR`](crate::specs::HUGE_TENSOR).
    pub lesser: u32,
    /// Of the others.
    pub huge: u32,
}

/// What precedes the bytes of a [`Contents`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ContentsHead {
    /// The common part.
    pub header: Header,
    /// The request that this answers.
    pub capture: ArgCapture,
    /// The value of the pointer argument.
    pub argument: u64,
}

/// What an argument points to. It comes just before its call, its return or its ioctl's end.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Contents {
    /// The fixed part.
    pub head: ContentsHead,
    /// The copy. A text ends in its NUL.
    pub bytes: [u8; MAX_CONTENTS],
}

/// A probed function or an ioctl returned.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Return {
    /// The common part.
    pub header: Header,
    /// The stack pointer with which the function was entered.
    pub sp: u64,
    /// What it returned.
    pub value: u64,
}

/// The start of an ioctl on a file whose name begins with `nvidia`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Ioctl {
    /// Its second argument is the request.
    pub stack_event: StackEvent,
    /// The file's name, NUL-terminated.
    pub file: [u8; 24],
}

/// A copy of one page of a thread's stack.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct StackPage {
    /// The common part.
    pub header: Header,
    /// The kind of the [`StackEvent`] that it comes before. A timer's may interrupt another's parts.
    pub part_of: u64,
    /// Where the page starts.
    pub address: u64,
    /// The copy.
    pub bytes: [u8; PAGE],
}

/// The kernel's frames under a thread.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct KernelStack {
    /// The common part.
    pub header: Header,
    /// As [`StackPage::part_of`].
    pub part_of: u64,
    /// Return addresses, innermost first, then zeros.
    pub addresses: [u64; 48],
}

/// The fork, exec or exit of the thread that the header names.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Task {
    /// The common part.
    pub header: Header,
    /// For [`kind::FORK`], the process that made the thread. Otherwise its own process.
    pub creator: u32,
    /// For [`kind::PROCESS_EXIT`], as `wait` gives it.
    pub exit_status: u32,
    /// The kernel's name for the thread, NUL-terminated.
    pub name: [u8; 16],
}

/// A file was mapped as executable.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Mapped {
    /// The common part.
    pub header: Header,
    /// The first address.
    pub start: u64,
    /// The length in bytes.
    pub length: u64,
    /// The position of `start` in the file.
    pub offset: u64,
    /// The file's inode number.
    pub inode: u64,
    /// The file's name, NUL-terminated.
    pub file: [u8; 64],
}

/// The values of [`StackHead::end`].
pub mod stack_end {
    /// The walk reached the outermost frame.
    pub const COMPLETE: u32 = 0;
    /// There were more than [`MAX_FRAMES`](super::MAX_FRAMES) frames.
    pub const TRUNCATED: u32 = 1;
    /// A frame could not be read, or made no sense.
    pub const UNREADABLE: u32 = 2;
}

/// What precedes the frames of a [`NewStack`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StackHead {
    /// The common part.
    pub header: Header,
    /// What later events call this stack.
    pub id: u64,
    /// The number of frames and entry marks that follow.
    pub depth: u32,
    /// One of [`stack_end`].
    pub end: u32,
}

/// A Python stack that has not been sent lately.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct NewStack {
    /// The fixed part.
    pub head: StackHead,
    /// The frames and entry marks, innermost first.
    pub frames: [RawFrame; MAX_STEPS],
}

/// The first `N` bytes, or fewer, at some address in the target.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Excerpt<const N: usize> {
    /// How many of `bytes` were copied.
    pub length: u64,
    /// The copy.
    pub bytes: [u8; N],
}

/// A code object that has not been sent lately, with the objects that name it.
///
/// They are copied at once, since the object or its process may be gone before the agent looks.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NewCode {
    /// The common part.
    pub header: Header,
    /// The code object's address.
    pub address: u64,
    /// The real user of the thread that ran it.
    pub uid: u32,
    /// That thread's real group.
    pub gid: u32,
    /// What the code object holds.
    pub fields: CodeFields,
    /// The string at `fields.name`.
    pub name: Excerpt<256>,
    /// The string at `fields.file`.
    pub file: Excerpt<512>,
    /// The bytes object at `fields.line_table`.
    pub line_table: Excerpt<4096>,
}

// SAFETY: it holds only integers and arrays of them, so zero is valid.
unsafe impl Zeroable for NewCode {}
// SAFETY: every bit pattern is valid, and the fields fill whole words, so nothing pads.
unsafe impl Pod for NewCode {}
