//! Tells why a thread is asleep.

use gpuprof_common::events::Registers;
use libc::*;

use crate::{
    capture::{driver::HostCallbacks, processes::Process},
    frameworks::jax,
    recording::{Activity, FrameKind, Stack},
};

/// How the names of some kernel functions begin that settle the matter.
const KERNEL_WAITS: [(&str, Activity); 7] = [
    ("io_schedule", Activity::WaitingForDisk),
    ("fuse_", Activity::WaitingForDisk),
    ("rpc_wait", Activity::WaitingForDisk),
    ("rwsem_down", Activity::WaitingForLock),
    ("__mutex_lock", Activity::WaitingForLock),
    ("do_signal_stop", Activity::Blocked),
    ("ptrace_stop", Activity::Blocked),
];

#[expect(non_upper_case_globals, reason = "libc names the system calls so")]
pub fn why_asleep(
    registers: &Registers,
    is_interruptible: bool,
    stack: &Stack,
    process: &Process,
    callbacks: impl FnOnce() -> HostCallbacks,
) -> Activity {
    let in_kernel = || stack.frames().take_while(|frame| frame.kind == FrameKind::Linux);
    let known = in_kernel()
        .find_map(|frame| KERNEL_WAITS.iter().find(|wait| frame.name.starts_with(wait.0)));
    if let Some(&(_, activity)) = known {
        return activity;
    }

    let [first, second] = registers.arguments;
    let is_in = |part| in_kernel().any(|frame| frame.name.contains(part));
    let syscall = match registers.syscall {
        // A timed wait that goes on after the job was stopped. It has its arguments still.
        SYS_restart_syscall if is_in("futex") => SYS_futex,
        SYS_restart_syscall if is_in("poll") => SYS_ppoll,
        SYS_restart_syscall if in_kernel().next().is_some() => SYS_nanosleep,
        #[cfg(target_arch = "x86_64")]
        syscall if let Some(newer) = successor(syscall) => newer,
        syscall => syscall,
    };
    match syscall {
        SYS_futex if process.runtime.as_ref().is_some_and(|runtime| runtime.is_gil(first)) => {
            Activity::WaitingForGil
        }
        SYS_futex if awaits_host_callback(stack, process, callbacks) => Activity::WaitingForGpu,
        SYS_futex | SYS_futex_waitv | SYS_flock | SYS_fcntl | SYS_semop | SYS_semtimedop => {
            Activity::WaitingForLock
        }
        SYS_nanosleep | SYS_clock_nanosleep | SYS_rt_sigsuspend | SYS_rt_sigtimedwait => {
            Activity::Sleeping
        }
        // With no files to watch. Before 3.11, that is `time.sleep`.
        SYS_pselect6 if first as u32 == 0 => Activity::Sleeping,
        SYS_ppoll if second as u32 == 0 => Activity::Sleeping,
        SYS_accept | SYS_accept4 => Activity::WaitingForRequest,
        SYS_read | SYS_readv if first as i32 == STDIN_FILENO && is_interruptible => {
            Activity::WaitingForRequest
        }
        // With no file to watch but stdin, as in readline's `input()`.
        SYS_pselect6 if first as i32 == STDIN_FILENO + 1 => Activity::WaitingForRequest,
        SYS_pselect6 | SYS_ppoll | SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_connect
        | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_sendto | SYS_sendmsg | SYS_sendmmsg => {
            Activity::WaitingForStream
        }
        // The kernel lets a signal end a wait for a pipe, but not one for a disk.
        SYS_read | SYS_readv | SYS_write | SYS_writev | SYS_sendfile | SYS_splice | SYS_openat => {
            if is_interruptible {
                Activity::WaitingForStream
            } else {
                Activity::WaitingForDisk
            }
        }
        SYS_pread64 | SYS_preadv | SYS_preadv2 | SYS_pwrite64 | SYS_pwritev | SYS_pwritev2
        | SYS_copy_file_range | SYS_fsync | SYS_fdatasync | SYS_msync | SYS_sync | SYS_syncfs
        | SYS_io_getevents | SYS_newfstatat | SYS_statx | SYS_getdents64 | SYS_ftruncate
        | SYS_fallocate | SYS_mkdirat | SYS_renameat | SYS_unlinkat => Activity::WaitingForDisk,
        SYS_wait4 | SYS_waitid => Activity::WaitingForChild,
        SYS_clone if first as i32 & CLONE_VFORK != 0 => Activity::WaitingForChild,
        _ => Activity::Blocked,
    }
}

/// Whether this is JAX asleep on a result, which a callback from the GPU's stream will hand over.
fn awaits_host_callback(
    stack: &Stack,
    process: &Process,
    callbacks: impl FnOnce() -> HostCallbacks,
) -> bool {
    let has_plugin = || process.mappings.iter().any(|file| jax::is_cuda_plugin(&file.path));
    process.record.has_driver
        && jax::awaits_result(stack)
        && match callbacks() {
            HostCallbacks::Seen => true,
            HostCallbacks::Unknown => has_plugin(),
            HostCallbacks::Never => false,
        }
}

/// For a system call that arm64 never had, one that waits as it does.
#[cfg(target_arch = "x86_64")]
fn successor(syscall: i64) -> Option<i64> {
    const PAIRS: [(i64, i64); 11] = [
        (SYS_pause, SYS_rt_sigsuspend),
        (SYS_select, SYS_pselect6),
        (SYS_poll, SYS_ppoll),
        (SYS_epoll_wait, SYS_epoll_pwait),
        (SYS_open, SYS_openat),
        (SYS_stat, SYS_newfstatat),
        (SYS_lstat, SYS_newfstatat),
        (SYS_mkdir, SYS_mkdirat),
        (SYS_rename, SYS_renameat),
        (SYS_unlink, SYS_unlinkat),
        (SYS_vfork, SYS_wait4),
    ];
    PAIRS.iter().find(|pair| pair.0 == syscall).map(|pair| pair.1)
}
