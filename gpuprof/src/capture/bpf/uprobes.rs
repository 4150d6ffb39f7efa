//! Puts the entry and return probes on a library, and takes them off.
//!
//! They go on the file, not on a process: only so do they cover a child from its first call.

use std::{
    fs::File,
    io::Read,
    os::fd::{AsRawFd, OwnedFd},
    thread,
};

use anyhow::Result;
use aya::{
    Ebpf,
    programs::{
        UProbe,
        uprobe::{UProbeLink, UProbeScope},
    },
};
use nix::unistd::{ForkResult, fork, setsid};

use super::{multi_uprobe::MultiUprobes, program, seccomp::may_probe_returns};

pub struct Uprobes {
    links: Links,
    /// Where kernels are launched, and the links there unless it is between windows.
    launches: Vec<(File, Vec<u64>)>,
    launch_links: Vec<OwnedFd>,
    closers: Vec<thread::JoinHandle<()>>,
    /// False where a return probe could kill a process.
    pub sees_returns: bool,
}

enum Links {
    Multi(MultiUprobes, Vec<OwnedFd>),
    Single(Vec<UProbeLink>),
}

impl Uprobes {
    pub fn load(code: &[u8], ebpf: &mut Ebpf) -> Result<Self> {
        let sees_returns = may_probe_returns();
        let links = match MultiUprobes::load(code, ebpf, sees_returns) {
            Ok(programs) => Links::Multi(programs, Vec::new()),
            Err(error) => {
                log::debug!("attaching uprobes one by one: {error:#}");
                program::<UProbe>(ebpf, "on_call")?.load()?;
                program::<UProbe>(ebpf, "on_return")?.load()?;
                Links::Single(Vec::new())
            }
        };
        let (launches, launch_links, closers) = Default::default();
        Ok(Self { links, launches, launch_links, closers, sees_returns })
    }

    pub fn attach(&mut self, ebpf: &mut Ebpf, file: &File, offsets: &[u64]) -> Result<()> {
        match &mut self.links {
            Links::Multi(..) if offsets.is_empty() => {}
            Links::Multi(programs, links) => links.extend(programs.attach(file, offsets)?),
            Links::Single(links) => {
                // Returns go on first, so that no call is seen to start and never to end.
                for name in self.sees_returns.then_some("on_return").into_iter().chain(["on_call"])
                {
                    let probe = program::<UProbe>(ebpf, name)?;
                    for &offset in offsets {
                        let link =
                            probe.attach(offset, path_of(file), UProbeScope::AllProcesses)?;
                        links.push(probe.take_link(link)?);
                    }
                }
            }
        }
        Ok(())
    }

    pub fn attach_launches(
        &mut self,
        ebpf: &mut Ebpf,
        file: &File,
        offsets: Vec<u64>,
    ) -> Result<()> {
        let Links::Multi(programs, _) = &self.links else {
            return self.attach(ebpf, file, &offsets);
        };
        if !offsets.is_empty() {
            if self.launches.is_empty() || !self.launch_links.is_empty() {
                self.launch_links.extend(programs.attach(file, &offsets)?);
            }
            self.launches.push((file.try_clone()?, offsets));
        }
        Ok(())
    }

    pub fn has_windows(&self) -> bool {
        matches!(self.links, Links::Multi(..))
    }

    pub fn declines_returns(&self) -> bool {
        matches!(&self.links, Links::Multi(programs, _) if programs.is_session())
    }

    /// The kernel takes the probes off first, and then keeps the closer waiting.
    pub fn remove_launches(&mut self) {
        // Should there be no thread to be had, a link is dropped here.
        let close = |link| thread::Builder::new().spawn(move || drop(link)).ok();
        self.closers.extend(self.launch_links.drain(..).filter_map(close));
    }

    /// Returns false while the old probes may still be on, since each call would then count twice.
    pub fn restore_launches(&mut self) -> Result<bool> {
        self.closers.retain(|closer| !closer.is_finished());
        if !self.closers.is_empty() {
            return Ok(false);
        }
        if let Links::Multi(programs, _) = &self.links
            && self.launch_links.is_empty()
        {
            let links = self.launches.iter().map(|(file, offsets)| programs.attach(file, offsets));
            self.launch_links.extend(links.collect::<Result<Vec<_>>>()?.into_iter().flatten());
        }
        Ok(true)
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

/// Through the descriptor, offsets can only land in the file that they were read from.
pub fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
