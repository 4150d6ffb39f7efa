//! The kernel, and our rights in it.

use std::fs::File;

use rustix::thread::{CapabilitySet, capabilities};

use super::probes::check_probes;
use crate::{
    capture::{
        bpf::{is_kernel_too_old, kernel_release},
        host::shell::Shell,
    },
    check::Check,
    probes::LIBCUDA,
    problem::{reason, through_sudo},
};

const BTF: &str = "/sys/kernel/btf/vmlinux";

pub fn check_host() -> Vec<Check> {
    let mut checks = vec![check_kernel(), check_btf(), check_rights()];
    checks.extend(check_probes());
    checks.push(match LIBCUDA.find_installed(Shell::get().variable("LD_LIBRARY_PATH")).next() {
        Some((path, _)) => Check::fine("libcuda", path.display()),
        None => Check::warning(
            "libcuda",
            "it is not on the loader's path; a copy that a job loads from elsewhere is still probed",
            "install NVIDIA's driver, or give the container its GPUs",
        ),
    });
    checks
}

fn check_kernel() -> Check {
    let name = format!("Linux {}", kernel_release());
    match is_kernel_too_old() {
        true => {
            Check::failure("kernel", format!("{name} is too old for eBPF"), "Linux 5.10 or later")
        }
        false => Check::fine("kernel", name),
    }
}

fn check_btf() -> Check {
    match File::open(BTF) {
        Ok(_) => Check::fine("BTF", BTF),
        Err(error) => Check::failure(
            "BTF",
            format!("{BTF} cannot be read: {}", reason(&error)),
            "a kernel built with CONFIG_DEBUG_INFO_BTF, with /sys mounted",
        ),
    }
}

fn check_rights() -> Check {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let needed = [
        ("CAP_BPF", CapabilitySet::BPF | CapabilitySet::SYS_ADMIN),
        ("CAP_PERFMON", CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN),
        ("CAP_SYS_PTRACE", CapabilitySet::SYS_PTRACE),
    ];
    let lacking = Vec::from_iter(
        needed.iter().filter(|(_, any)| !held.intersects(*any)).map(|(name, _)| *name),
    );
    let (who, fix) = match nix::unistd::geteuid() {
        uid if uid.is_root() => (
            "root".into(),
            "run gpuprof on the host, or start the container with --privileged".into(),
        ),
        uid => (format!("uid {uid}"), through_sudo()),
    };
    match lacking[..] {
        [] => Check::fine(
            "rights",
            format!("{who}, with all that eBPF and reading other processes need"),
        ),
        ["CAP_SYS_PTRACE"] => Check::warning(
            "rights",
            format!("{who} lacks CAP_SYS_PTRACE, so some running jobs cannot be read"),
            fix,
        ),
        _ => Check::failure("rights", format!("{who} lacks {}", lacking.join(", ")), fix),
    }
}
