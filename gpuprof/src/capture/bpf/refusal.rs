//! Says in one line why the eBPF program cannot run here.

use std::{fs, io};

use aya::programs::ProgramError;

use crate::problem::{Problem, through_sudo};

const WHAT: &str = "cannot load the eBPF program";
const OLDEST_KERNEL: [u32; 2] = [5, 10];
const LOCKDOWN: &str = "/sys/kernel/security/lockdown";
/// What lockdown takes away. The verifier names it, or the older one that aya then falls back on.
const LOCKED_HELPER: &str = "bpf_probe_read";

pub fn explain(error: anyhow::Error) -> Problem {
    log::debug!("{error:?}");
    // Only once it has failed, since some old kernels have been given all that it needs.
    if is_kernel_too_old() {
        let cause = format!("Linux {} is older than 5.10", kernel_release());
        return unsupported(cause, "a newer kernel");
    }
    let error = match error.downcast() {
        Ok(problem) => return problem,
        Err(error) => error,
    };
    let is_denied = |cause: &(dyn std::error::Error + 'static)| {
        cause.downcast_ref::<io::Error>().map(io::Error::kind)
            == Some(io::ErrorKind::PermissionDenied)
    };
    let is_root = nix::unistd::geteuid().is_root();

    // The verifier's refusals read as "permission denied" too, but come with its log.
    if let Some(log) = verifier_log(&error) {
        // A container does not see the file that tells of lockdown.
        match log.lines().any(lacks_locked_helper) {
            true => locked_down(),
            false => {
                unsupported("this kernel's verifier refuses it", "report it, with what -v prints")
            }
        }
    } else if error.chain().any(is_denied) && !is_root {
        let fix = through_sudo();
        Problem::new(WHAT, "no permission: eBPF needs root, or CAP_BPF and CAP_PERFMON", fix)
    } else if error.chain().any(is_denied) {
        Problem::new(
            WHAT,
            "no permission: root lacks CAP_BPF and CAP_PERFMON here, or the kernel is locked down",
            "run gpuprof on the host, or start the container with --privileged",
        )
    } else {
        unsupported(error.root_cause(), "-v for the details, a kernel built with CONFIG_BPF_EVENTS")
    }
}

/// Asked before loading, as some kernels then take the program, and fail each of its reads.
pub fn check_lockdown() -> Result<(), Problem> {
    match fs::read_to_string(LOCKDOWN).is_ok_and(|modes| modes.contains("[confidentiality]")) {
        true => Err(locked_down()),
        false => Ok(()),
    }
}

pub fn without_btf(error: anyhow::Error) -> Problem {
    unsupported(error, "a kernel built with CONFIG_DEBUG_INFO_BTF, with /sys mounted")
}

pub fn kernel_release() -> String {
    let system = nix::sys::utsname::uname();
    system.map(|system| system.release().to_string_lossy().into_owned()).unwrap_or_default()
}

pub fn is_kernel_too_old() -> bool {
    let release = kernel_release();
    let mut numbers = release
        .split(|letter: char| !letter.is_ascii_digit())
        .map_while(|number| number.parse().ok());
    numbers.next().zip(numbers.next()).is_some_and(|(major, minor)| [major, minor] < OLDEST_KERNEL)
}

fn locked_down() -> Problem {
    unsupported("the kernel is locked down for confidentiality", "boot with lockdown=integrity")
}

/// A failure that more rights would not fix.
fn unsupported(cause: impl ToString, fix: &str) -> Problem {
    Problem::new(WHAT, cause, format!("{fix}, or make do with `record --no-ebpf`"))
}

fn verifier_log(error: &anyhow::Error) -> Option<String> {
    error.chain().find_map(|cause| match cause.downcast_ref() {
        Some(ProgramError::LoadError { verifier_log, .. }) => {
            Some(verifier_log.to_string()).filter(|log| !log.is_empty())
        }
        _ => None,
    })
}

fn lacks_locked_helper(line: &str) -> bool {
    ["unknown func ", "cannot use helper "]
        .iter()
        .any(|words| line.contains(&format!("{words}{LOCKED_HELPER}")))
}
