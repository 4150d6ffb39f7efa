//! Reads the agent's settings, and the kernel's structures at the offsets that those give.

use aya_ebpf::helpers::generated;
use gpuprof_common::{
    maps::Settings,
    specs::{MAX_LIBRARIES, NameWords},
};

use crate::{machine::POINTER_BIAS, memory::read_kernel as read, verifier::opaque};

#[unsafe(no_mangle)]
static SETTINGS: Settings = bytemuck::zeroed();

/// Reads one setting. Volatile, or the compiler would use the zeros above.
macro_rules! setting {
    ($($field:ident).+) => {
        // SAFETY: a static is valid and aligned.
        unsafe { core::ptr::read_volatile(&raw const SETTINGS.$($field).+) }
    };
}

const PF_EXITING: u32 = 0x4;
/// The size of `struct upid`, and where it keeps its namespace.
const UPID_SIZE: u64 = 16;
const UPID_NAMESPACE: u32 = 8;
/// How deeply the agent's own PID namespace may be nested.
const MAX_NAMESPACE_LEVEL: u64 = 7;

#[inline(always)]
pub fn ring_bytes() -> u64 {
    setting!(ring_bytes).into()
}

/// The positions of the probed libraries.
#[inline(always)]
pub fn libraries() -> core::ops::Range<u32> {
    0..setting!(library_count).min(MAX_LIBRARIES)
}

/// The position of the probed library that a file of this name is a copy of.
#[inline(always)]
pub fn library_of(name: &NameWords) -> Option<u32> {
    // The compiler must not see the zeros above.
    let prefixes = &opaque(&SETTINGS).libraries;
    libraries().zip(prefixes).find(|(_, prefix)| prefix.matches(name)).map(|(library, _)| library)
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { generated::bpf_ktime_get_ns() }
}

/// A thread's ids in the agent's PID namespace.
#[derive(Clone, Copy)]
pub struct Ids {
    pub pid: u32,
    pub tid: u32,
}

impl Ids {
    #[inline(always)]
    pub fn current() -> Option<Self> {
        if setting!(pid_namespace) != 0 {
            return Task::current().ids();
        }
        let both = aya_ebpf::helpers::bpf_get_current_pid_tgid();
        Some(Self { pid: (both >> 32) as u32, tid: both as u32 })
    }
}

/// The address of a `task_struct`.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments.
        Self(unsafe { generated::bpf_get_current_task() })
    }

    /// `None` for a task that the agent's PID namespace cannot see.
    #[inline(always)]
    pub fn ids(self) -> Option<Ids> {
        if setting!(pid_namespace) == 0 {
            // This runs at every wake-up and switch on the host, so one read less counts.
            if setting!(kernel.task_tgid) == setting!(kernel.task_pid) + 4 {
                let both: u64 = read(self.0, setting!(kernel.task_pid))?;
                return Some(Ids { pid: (both >> 32) as u32, tid: both as u32 });
            }
            return Some(Ids {
                pid: read(self.0, setting!(kernel.task_tgid))?,
                tid: self.global_id()?,
            });
        }
        let tid = id_in_namespace(self.0);
        if tid == 0 {
            return None;
        }
        let leader = read(self.0, setting!(kernel.task_group_leader))?;
        Some(Ids { pid: id_in_namespace(leader), tid })
    }

    /// Its id in the initial namespace.
    #[inline(always)]
    pub fn global_id(self) -> Option<u32> {
        read(self.0, setting!(kernel.task_pid))
    }

    #[inline(always)]
    pub fn name(self) -> [u8; 16] {
        let name: [u64; 2] = read(self.0, setting!(kernel.task_comm)).unwrap_or([0; 2]);
        bytemuck::must_cast(name)
    }

    /// Its `pthread_t`.
    #[inline(always)]
    pub fn thread_pointer(self) -> Option<u64> {
        read::<u64>(self.0, setting!(kernel.task_thread_pointer))?.checked_sub(POINTER_BIAS)
    }

    /// Zero while it can run.
    #[inline(always)]
    pub fn state(self) -> u32 {
        read(self.0, setting!(kernel.task_state)).unwrap_or(0)
    }

    /// Only up to date as it leaves the CPU.
    #[inline(always)]
    pub fn cpu_clock(self) -> u64 {
        read(self.0, setting!(kernel.task_cpu_clock)).unwrap_or(0)
    }

    #[inline(always)]
    pub fn kernel_stack(self) -> Option<u64> {
        read(self.0, setting!(kernel.task_stack))
    }

    /// The top of the main thread's stack.
    #[inline(always)]
    pub fn first_stack_top(self) -> Option<u64> {
        read(read(self.0, setting!(kernel.task_memory))?, setting!(kernel.memory_stack_start))
    }

    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        read(self.0, setting!(kernel.task_flags)).is_some_and(|flags: u32| flags & PF_EXITING != 0)
    }

    /// As `wait` gives it, once the thread is exiting.
    #[inline(always)]
    pub fn exit_status(self) -> u32 {
        read(self.0, setting!(kernel.task_exit_code)).unwrap_or(0)
    }

    #[inline(always)]
    pub fn live_threads(self) -> Option<u32> {
        read(read(self.0, setting!(kernel.task_signal))?, setting!(kernel.signal_live))
    }

    #[inline(always)]
    pub fn file(self, descriptor: u32) -> Option<File> {
        let files = read(self.0, setting!(kernel.task_files))?;
        let table = read(files, setting!(kernel.files_table))?;
        if descriptor >= read(table, setting!(kernel.table_length))? {
            return None;
        }
        let open: u64 = read(table, setting!(kernel.table_files))?;
        read(open.wrapping_add(u64::from(descriptor) * 8), 0).map(File)
    }
}

/// The task's own id in the agent's namespace, or zero.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn id_in_namespace(task: u64) -> u32 {
    let find = || {
        let pid: u64 = read(task, setting!(kernel.task_thread_pid))?;
        let deepest: u32 = read(pid, setting!(kernel.pid_level))?;
        let numbers = pid.wrapping_add(setting!(kernel.pid_numbers).into());
        for level in 1..MAX_NAMESPACE_LEVEL + 1 {
            if level > deepest.into() {
                break;
            }
            let number = numbers.wrapping_add(level * UPID_SIZE);
            let namespace = read(number, UPID_NAMESPACE)?;
            let inode: u32 = read(namespace, setting!(kernel.pid_namespace_inode))?;
            if inode == setting!(pid_namespace) {
                return read(number, 0);
            }
        }
        None
    };
    find().unwrap_or(0)
}

/// The address of a `struct file`.
#[derive(Clone, Copy)]
pub struct File(pub u64);

impl File {
    /// Copies the last part of the file's path, cut to fit and NUL-terminated.
    #[inline(always)]
    pub fn read_name<const N: usize>(self, into: &mut [u8; N]) -> Option<()> {
        let dentry = read(self.0, setting!(kernel.file_dentry))?;
        let name: u64 = read(dentry, setting!(kernel.dentry_name))?;
        // SAFETY: the helper writes at most `N` bytes, and survives a bad source.
        let length = unsafe {
            generated::bpf_probe_read_kernel_str(into.as_mut_ptr().cast(), N as u32, name as _)
        };
        (length > 0).then_some(())
    }

    #[inline(always)]
    pub fn inode(self) -> Option<u64> {
        read(read(self.0, setting!(kernel.file_inode))?, setting!(kernel.inode_number))
    }
}
