//! Tries whether a return probe kills a process that has a seccomp filter.
//!
//! On x86-64, Linux 6.11 began to return from a probe through a system call of its own. Filters,
//! Docker's among them, refused it, until later kernels let it pass. Vendors have moved both changes
//! to other versions, so a kernel's number says nothing.
//!
//! Upstream, the fault is in 6.11 to 6.12.13 and 6.13 to 6.13.2, and commit cf6cb56ef244 fixes it. The
//! tests cover a trial that passes and one that cannot run. One that kills was tried once in QEMU, on
//! Debian's 6.12 without that fix.

use std::{
    arch::naked_asm,
    fs::File,
    io::{self, Read, Write},
};

use anyhow::{Result, bail};
use nix::{
    errno::Errno,
    sys::{
        signal::{SigHandler, SigSet, SigmaskHow, Signal, signal},
        wait::waitpid,
    },
    unistd::{ForkResult, fork},
};

use super::own_code::own_code;
use crate::problem::Problem;

const WHAT: &str = "the returns of CUDA calls are not probed";
const FAULTS: [Signal; 3] = [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL];

/// What the child writes after each stage.
const FILTERED: u8 = b'f';
const RETURNED: u8 = b'r';
const NOT_PROBED: u8 = b'n';

/// Fails unless a child with a filter lives through a return probe, which `attach` puts at an offset.
pub fn try_return_probe(attach: impl FnOnce(&File, u64) -> io::Result<()>) -> Result<(), Problem> {
    match child_survives(attach) {
        Ok(true) => Ok(()),
        Ok(false) => Err(Problem::new(
            WHAT,
            "on this kernel a return probe kills a process that has a seccomp filter, as in Docker",
            "an update of your distribution's kernel that lets uretprobe through seccomp \
             (upstream commit cf6cb56ef244)",
        )),
        Err(error) => Err(Problem::new(
            WHAT,
            format!(
                "return probes kill jobs in containers on some kernels, and the trial of this one \
                 failed: {error:#}"
            ),
            "run gpuprof where it may fork, probe its own program and set a seccomp filter",
        )),
    }
}

fn child_survives(attach: impl FnOnce(&File, u64) -> io::Result<()>) -> Result<bool> {
    let (file, [offset]) = own_code([is_return_diverted as *const ()])?;
    attach(&file, offset)?;
    match run_child()?[..] {
        [FILTERED, RETURNED] => Ok(true),
        [FILTERED] => Ok(false),
        [FILTERED, _] => bail!("the probe was not hit"),
        _ => bail!("no seccomp filter can be set"),
    }
}

/// It answers through a pipe, since its status is lost if we were started with SIGCHLD ignored.
fn run_child() -> io::Result<Vec<u8>> {
    let (mut reader, mut writer) = io::pipe()?;
    // A signal for our group must not run our handlers in the child as well.
    let mut blocked = SigSet::all();
    FAULTS.into_iter().for_each(|fault| blocked.remove(fault));
    let mask = blocked.thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: the child makes only system calls that are safe after a fork.
    let forked = unsafe { fork() }.map(|side| match side {
        ForkResult::Parent { child } => child,
        ForkResult::Child => {
            let _ = run_trial(&mut writer);
            exit_now(0)
        }
    });
    mask.thread_set_mask()?;
    let child = forked?;
    drop(writer);
    let mut progress = Vec::new();
    reader.read_to_end(&mut progress)?;
    while waitpid(child, None) == Err(Errno::EINTR) {}
    Ok(progress)
}

fn run_trial(parent: &mut impl Write) -> io::Result<()> {
    extern "C" fn on_fault(signal: i32) {
        exit_now(signal)
    }
    for fault in FAULTS {
        // SAFETY: the handler is safe at any moment. It spares the host a core dump and a log line.
        unsafe { signal(fault, SigHandler::Handler(on_fault)) }?;
    }
    allow_only([libc::SYS_write, libc::SYS_exit_group])?;
    parent.write_all(&[FILTERED])?;
    parent.write_all(&[if call_probed_function() { RETURNED } else { NOT_PROBED }])
}

fn exit_now(status: i32) -> ! {
    // SAFETY: it runs none of the parent's exit handlers.
    unsafe { libc::_exit(status) }
}

/// Returns whether the call came back by way of a probe.
#[unsafe(naked)]
extern "C" fn call_probed_function() -> bool {
    naked_asm!("lea rdi, [rip + 2f]", "call {}", "2:", "ret", sym is_return_diverted);
}

/// Where the probe's system call is refused, the process jumps to the result, and faults.
#[unsafe(naked)]
extern "C" fn is_return_diverted(return_address: u64) -> bool {
    naked_asm!("xor eax, eax", "cmp rdi, [rsp]", "setne al", "ret");
}

/// From now on, all other system calls of this thread fail, as do those that Docker does not know.
fn allow_only([first, second]: [i64; 2]) -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jt| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, first as u32, 2),
        step(BPF_JMP | BPF_JEQ, second as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    let mode = libc::SECCOMP_MODE_FILTER as u64;
    // SAFETY: `program` and its filter outlive the call.
    Errno::result(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &program) })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_filter_stops_all_but_its_calls() {
        // SAFETY: these calls take no arguments.
        let succeeds = |number| unsafe { libc::syscall(number) } >= 0;
        // SAFETY: the child makes only system calls.
        let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
            let _ = allow_only([libc::SYS_getpid, libc::SYS_exit_group]);
            exit_now((succeeds(libc::SYS_getpid) && !succeeds(libc::SYS_getppid)).into())
        };
        assert_eq!(waitpid(child, None), Ok(nix::sys::wait::WaitStatus::Exited(child, 1)));
    }

    #[test]
    fn a_child_that_no_probe_hit_proves_nothing() {
        let problem = try_return_probe(|_, _| Ok(())).unwrap_err();
        assert!(problem.cause.ends_with("the probe was not hit"), "{problem}");
    }
}
