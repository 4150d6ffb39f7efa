//! The values in the eBPF program's maps and globals.

use bytemuck::{Pod, Zeroable};

use crate::specs::{FilePrefix, MAX_LIBRARIES};

/// How many processes can be followed at once.
pub const MAX_PROCESSES: u32 = 16_384;

/// The size of the array that counts dropped events by thread.
pub const DROP_SLOTS: u32 = 1 << 14;

/// Where a thread's dropped events are counted. If two threads share a slot, both seem to have a gap.
#[inline(always)]
pub const fn drop_slot(tid: u32) -> u32 {
    tid % DROP_SLOTS
}

/// Where glibc on arm64 has a thread's list of robust futexes, past its `pthread_t`.
///
/// That is how a thread's pointer is found there. The register for it lies a distance past the
/// `pthread_t` that varies with glibc, and the kernel saves it only when the thread leaves a CPU.
pub const ARM64_ROBUST_LIST: u64 = 0xe0;

/// Offsets in the running kernel's structures. Rust has no CO-RE, so the agent reads them from BTF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[expect(missing_docs, reason = "each field is named after its structure and member")]
pub struct KernelLayout {
    pub task_state: u32,
    pub task_flags: u32,
    pub task_pid: u32,
    pub task_tgid: u32,
    pub task_comm: u32,
    pub task_exit_code: u32,
    pub task_files: u32,
    pub task_signal: u32,
    pub task_group_leader: u32,
    pub task_thread_pid: u32,
    pub task_thread_pointer: u32,
    pub task_stack: u32,
    pub task_memory: u32,
    pub task_cpu_clock: u32,
    pub memory_stack_start: u32,
    pub signal_live: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub pid_namespace_inode: u32,
    pub files_table: u32,
    pub table_length: u32,
    pub table_files: u32,
    pub file_dentry: u32,
    pub file_inode: u32,
    pub inode_number: u32,
    pub dentry_name: u32,
}

/// Fixed before the program is loaded, so that the verifier can drop unused branches.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    /// Where the kernel keeps things.
    pub kernel: KernelLayout,
    /// The inode of the agent's PID namespace, or zero for the initial one.
    pub pid_namespace: u32,
    /// The size of the ring buffer.
    pub ring_bytes: u32,
    /// How many of `libraries` are in use.
    pub library_count: u32,
    /// Zero.
    pub padding: u32,
    /// The libraries that are probed.
    pub libraries: [FilePrefix; MAX_LIBRARIES as usize],
}

/// A process that is followed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Target {
    /// Differs between any two programs that ever run under this PID, and so do their stack ids.
    ///
    /// Zero marks a launcher: it and its forks send nothing, until they `exec`.
    pub generation: u64,
}

impl Target {
    /// The agent itself, while it starts a command.
    pub const LAUNCHER: Self = Self { generation: 0 };

    /// Whether this process is only waiting to start the job.
    #[inline(always)]
    pub const fn is_launcher(self) -> bool {
        self.generation == 0
    }
}

/// Where a known native stack has one of its return addresses.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ReturnSlot {
    /// Counts words from the stack pointer, which is at 1. Zero ends a list.
    pub position: u16,
    /// Enough of the address to tell two calls apart.
    pub low_bits: u16,
}

/// What to recognise a native stack by, innermost first.
pub type Returns = [ReturnSlot; 32];

/// Why the eBPF program dropped something. Indexes the array of counters.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dropped {
    /// An event, because the agent had not emptied the ring buffer.
    RingFull,
    /// A new process, because the table of processes was full.
    TooManyProcesses,
    /// An event that later ones depend on, such as an allocation. It counts as `RingFull` too.
    Bookkeeping,
}

impl Dropped {
    /// Every cause.
    pub const ALL: [Self; 3] = [Self::RingFull, Self::TooManyProcesses, Self::Bookkeeping];
}
