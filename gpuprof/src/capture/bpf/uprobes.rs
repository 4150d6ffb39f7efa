//! Puts the entry and return probes on a library, and takes them off.
//!
//! They go on the file, not on a process: only so do they cover a child from its first call.

use std::{
    ffi::CString,
    fs::File,
    io::Read,
    os::fd::{AsRawFd, OwnedFd},
};

use anyhow::Result;
use aya::{
    Ebpf,
    programs::{
        UProbe,
        uprobe::{UProbeLink, UProbeScope},
    },
    util::KernelVersion,
};
use nix::unistd::{ForkResult, fork, setsid};

use super::{multi_uprobe::MultiUprobes, program};

pub struct Uprobes {
    links: Links,
    /// False where a return probe could kill a process.
    pub sees_returns: bool,
}

enum Links {
    Multi(MultiUprobes, Vec<OwnedFd>),
    Single(Vec<UProbeLink>),
}

impl Uprobes {
    pub fn load(code: &[u8], ebpf: &mut Ebpf) -> Result<Self> {
        let links = match MultiUprobes::load(code, ebpf) {
            Ok(programs) => Links::Multi(programs, Vec::new()),
            Err(error) => {
                log::debug!("attaching uprobes one by one: {error:#}");
                program::<UProbe>(ebpf, "on_call")?.load()?;
                program::<UProbe>(ebpf, "on_return")?.load()?;
                Links::Single(Vec::new())
            }
        };
        let sees_returns = !KernelVersion::current().is_ok_and(return_probes_trip_seccomp);
        Ok(Self { links, sees_returns })
    }

    pub fn attach(&mut self, ebpf: &mut Ebpf, file: &File, offsets: &[u64]) -> Result<()> {
        // Through the descriptor, the offsets can only land in the file that they were read from.
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        // Returns go on first, so that no call is seen to start and never to end.
        match &mut self.links {
            Links::Multi(programs, links) => {
                let path = CString::new(path)?;
                if self.sees_returns {
                    links.push(programs.attach_returns(&path, offsets)?);
                }
                links.push(programs.attach_calls(&path, offsets)?);
            }
            Links::Single(links) => {
                for name in self.sees_returns.then_some("on_return").into_iter().chain(["on_call"])
                {
                    let probe = program::<UProbe>(ebpf, name)?;
                    for &offset in offsets {
                        let link = probe.attach(offset, &path, UProbeScope::AllProcesses)?;
                        links.push(probe.take_link(link)?);
                    }
                }
            }
        }
        Ok(())
    }

    /// Removes the probes without waiting for the kernel, which takes 0.1 s for each link.
    ///
    /// A link lives until its last descriptor closes, so a child inherits them and outlasts us.
    pub fn close(self) {
        let has_links = match &self.links {
            Links::Multi(_, links) => !links.is_empty(),
            Links::Single(links) => !links.is_empty(),
        };
        let Some(Ok((mut closed, closing))) = has_links.then(std::io::pipe) else { return };
        // SAFETY: the child makes only system calls that are safe after a fork.
        if let Ok(ForkResult::Child) = unsafe { fork() } {
            let _ = setsid();
            drop(closing);
            for standard_stream in 0..3 {
                // SAFETY: the child never uses them, and whoever reads them must see them end.
                unsafe { libc::close(standard_stream) };
            }
            let _ = closed.read(&mut [0]);
            // SAFETY: it runs none of the parent's exit handlers.
            unsafe { libc::_exit(0) };
        }
        drop(self);
        drop(closing);
    }
}

/// These kernels return from a probe through a system call that seccomp filters, Docker's among
/// them, answer by killing the process.
fn return_probes_trip_seccomp(kernel: KernelVersion) -> bool {
    let version = |minor, patch| KernelVersion::new(6, minor, patch);
    (version(11, 0)..version(12, 14)).contains(&kernel)
        || (version(13, 0)..version(13, 3)).contains(&kernel)
}
