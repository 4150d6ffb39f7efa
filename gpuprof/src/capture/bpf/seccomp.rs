//! Finds out whether a return probe could kill a process that has a seccomp filter.
//!
//! On x86-64, Linux 6.11 began to return from a probe through a system call of its own. Filters,
//! Docker's among them, answered it by killing the process, until 6.12.14 and 6.13.3 let it pass.

use std::sync::OnceLock;

use aya::util::KernelVersion;
use nix::{
    sys::{
        signal::{SigHandler, Signal, signal},
        wait::{WaitStatus, waitpid},
    },
    unistd::{ForkResult, fork},
};

const SYS_URETPROBE: u32 = 335;
const REACHED: i32 = 1;

pub fn may_probe_returns() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    // Vendors put that call into older kernels, so it is tried. A filter of our own can hide it
    // from the trial, so the version counts too.
    let is_filtered = || reaches_kernel(false) && !reaches_kernel(true);
    *ANSWER.get_or_init(|| {
        !cfg!(target_arch = "x86_64")
            || !(KernelVersion::current().is_ok_and(is_known) || is_filtered())
    })
}

fn is_known(kernel: KernelVersion) -> bool {
    let version = |minor, patch| KernelVersion::new(6, minor, patch);
    (version(11, 0)..version(12, 14)).contains(&kernel)
        || (version(13, 0)..version(13, 3)).contains(&kernel)
}

/// Makes the call in a child. From anywhere but a probe, the kernel answers it with SIGILL.
fn reaches_kernel(is_forbidden: bool) -> bool {
    extern "C" fn leave(_: i32) {
        // SAFETY: it runs none of the parent's exit handlers.
        unsafe { libc::_exit(REACHED) }
    }
    // SAFETY: the child makes only system calls that are safe after a fork.
    match unsafe { fork() } {
        // SAFETY: the handler is safe at any moment, and the call touches no memory.
        Ok(ForkResult::Child) => unsafe {
            let _ = signal(Signal::SIGILL, SigHandler::Handler(leave));
            if is_forbidden {
                forbid(SYS_URETPROBE);
            }
            libc::syscall(SYS_URETPROBE.into());
            libc::_exit(0)
        },
        Ok(ForkResult::Parent { child }) => {
            matches!(waitpid(child, None), Ok(WaitStatus::Exited(_, REACHED)))
        }
        Err(_) => false,
    }
}

/// Makes a system call fail from now on, in this thread.
fn forbid(number: u32) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, number, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let _ = rustix::thread::set_no_new_privs(true);
    // SAFETY: `program` and its filter outlive the call.
    unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as u64, &program) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_filter_stops_its_call_and_no_other() {
        // SAFETY: these calls take no arguments.
        let succeeds = |number| unsafe { libc::syscall(number) } >= 0;
        let trial = move || {
            forbid(libc::SYS_getppid as u32);
            (succeeds(libc::SYS_getppid), succeeds(libc::SYS_getpid))
        };
        assert_eq!(std::thread::spawn(trial).join().unwrap(), (false, true));
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn the_call_is_reached_where_the_kernel_has_it() {
        let symbols = std::fs::read_to_string("/proc/kallsyms").unwrap();
        let has_call = symbols.lines().any(|it| it.ends_with(" T __x64_sys_uretprobe"));
        assert_eq!(reaches_kernel(false), has_call);
    }
}
