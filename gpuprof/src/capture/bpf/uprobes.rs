//! Puts the entry and return probes on a library, and takes them off.
//!
//! They go on the file, not on a process: only so do they cover a child from its first call.

use std::{
    ffi::CString,
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    thread,
};

use anyhow::{Context, Result};
use aya::Ebpf;

use super::{
    btf::PathsToInode,
    hook::{Hook, HookKind},
    links::{Link, Links},
    multi_uprobe::{self, Loader},
    real_inode::{InodeFinder, RealInode},
    single_uprobe,
};
use crate::{probes::Frequency, problem::Problem};

/// Padding in an ELF file's header, which nothing runs or reads.
const UNUSED_OFFSET: u64 = 12;

/// A place to probe.
#[derive(Clone, Copy)]
pub struct Site {
    pub offset: u64,
    pub frequency: Frequency,
    pub needs_return: bool,
}

impl Site {
    /// One in gpuprof's own code.
    pub fn own(offset: u64) -> Self {
        Self { offset, frequency: Frequency::Never, needs_return: true }
    }
}

pub struct Uprobes {
    hooks: Hooks,
    links: Links,
    inodes: InodeFinder,
    /// The sites that launch kernels.
    launches: Vec<(File, Vec<Site>)>,
    /// Their links, which are closed between windows.
    launch_links: Vec<OwnedFd>,
    /// The threads that are closing earlier ones.
    closers: Vec<thread::JoinHandle<()>>,
}

/// The programs that each site gets.
struct Hooks {
    /// It may be a session, which sees returns too.
    on_call: Hook,
    on_return: Option<Hook>,
    why_no_returns: Option<Problem>,
}

impl Hooks {
    fn load(mut load: impl FnMut(HookKind) -> Result<Hook>, links: &mut Links) -> Result<Self> {
        let on_return = load(HookKind::Return)?;
        let why_no_returns = try_return_probe(&on_return, links).err();
        let on_return = why_no_returns.is_none().then_some(on_return);
        if on_return.as_ref().is_some_and(|hook| hook.is_multi)
            && let Ok(session) = load(HookKind::Session)
        {
            return Ok(Self { on_call: session, on_return: None, why_no_returns });
        }
        Ok(Self { on_call: load(HookKind::Call)?, on_return, why_no_returns })
    }

    fn attach(&self, file: &File, sites: &[Site]) -> io::Result<Vec<Link>> {
        // Returns go on first, so that no call is seen to start and never to end.
        let mut links = Vec::new();
        if let Some(on_return) = &self.on_return {
            let wanted = Vec::from_iter(sites.iter().copied().filter(|site| site.needs_return));
            links = attach(on_return, file, &wanted, None)?;
        }
        links.extend(attach(&self.on_call, file, sites, None)?);
        Ok(links)
    }
}

/// Probes every process that maps `file`, or only `pid`. Returns one link, or one for each site.
fn attach(hook: &Hook, file: &File, sites: &[Site], pid: Option<u32>) -> io::Result<Vec<Link>> {
    // Through the descriptor, offsets can only land in the file that they were read from.
    let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let link =
        |descriptor, &Site { offset, frequency, .. }: &Site| Link { descriptor, frequency, offset };
    if let Some(first) = sites.first().filter(|_| hook.is_multi) {
        let offsets = Vec::from_iter(sites.iter().map(|site| site.offset));
        // A session's program takes these to forbid a return probe.
        let cookies = Vec::from_iter(sites.iter().map(|site| u64::from(!site.needs_return)));
        return Ok(vec![link(multi_uprobe::link(hook, &path, &offsets, &cookies, pid)?, first)]);
    }
    let one = |site: &Site| Ok(link(single_uprobe::link(hook, &path, site.offset, pid)?, site));
    sites.iter().map(one).collect()
}

#[cfg(target_arch = "x86_64")]
fn try_return_probe(on_return: &Hook, links: &mut Links) -> Result<(), Problem> {
    super::seccomp::try_return_probe(|file, offset| {
        attach(on_return, file, &[Site::own(offset)], None).map(|trial| links.add(trial))
    })
}

/// Only on x86-64 does a probed function return through a system call.
#[cfg(not(target_arch = "x86_64"))]
fn try_return_probe(_: &Hook, _: &mut Links) -> Result<(), Problem> {
    Ok(())
}

impl Uprobes {
    pub fn load(code: &[u8], ebpf: &mut Ebpf, paths: PathsToInode) -> Result<Self> {
        let mut links = Links::default();
        let hooks = Loader::new(code, ebpf)
            .and_then(|loader| Hooks::load(|kind| loader.load(kind), &mut links))
            .or_else(|error| {
                log::debug!("attaching uprobes one by one: {error:#}");
                Hooks::load(|kind| single_uprobe::load(ebpf, kind), &mut links)
            })?;
        let path = if hooks.on_call.is_multi { paths.from_multi } else { paths.from_single };
        Ok(Self {
            hooks,
            links,
            inodes: InodeFinder::load(ebpf, path)?,
            launches: Vec::new(),
            launch_links: Vec::new(),
            closers: Vec::new(),
        })
    }

    /// The inode that probes on `file` would go on.
    pub fn real_inode(&mut self, file: &File) -> Result<RealInode> {
        // This probe is in no other process. It stays, and so keeps the inode at its address.
        let own = Some(std::process::id());
        let links = attach(&self.hooks.on_call, file, &[Site::own(UNUSED_OFFSET)], own)?;
        let inode = self.inodes.inode_of(links.first().context("no link")?.descriptor.as_fd());
        self.links.add(links);
        inode
    }

    /// Where there are windows, the probes on launches can be taken off and put back.
    pub fn attach(&mut self, file: &File, sites: &[Site]) -> Result<()> {
        let is_windowed = |site: &Site| self.has_windows() && site.frequency == Frequency::Launch;
        let (launches, others): (Vec<_>, Vec<_>) = sites.iter().copied().partition(is_windowed);
        self.links.add(self.hooks.attach(file, &others)?);
        if !launches.is_empty() {
            if self.launches.is_empty() || !self.launch_links.is_empty() {
                let links = self.hooks.attach(file, &launches)?;
                self.launch_links.extend(links.into_iter().map(|link| link.descriptor));
            }
            self.launches.push((file.try_clone()?, launches));
        }
        Ok(())
    }

    pub fn has_windows(&self) -> bool {
        self.hooks.on_call.is_multi
    }

    pub fn declines_returns(&self) -> bool {
        self.hooks.on_call.kind == HookKind::Session
    }

    pub fn why_no_returns(&self) -> Option<&Problem> {
        self.hooks.why_no_returns.as_ref()
    }

    /// On other threads, since the kernel takes the probes off at once but then blocks the `close`.
    pub fn remove_launches(&mut self) {
        // If no thread can be started, the link is closed here.
        let close = |link| thread::Builder::new().spawn(move || drop(link)).ok();
        self.closers.extend(self.launch_links.drain(..).filter_map(close));
    }

    /// Returns false while the old probes may still be on, since each call would then count twice.
    pub fn restore_launches(&mut self) -> Result<bool> {
        self.closers.retain(|closer| !closer.is_finished());
        if !self.closers.is_empty() {
            return Ok(false);
        }
        if self.launch_links.is_empty() {
            let links = self.launches.iter().map(|(file, sites)| self.hooks.attach(file, sites));
            let links = links.collect::<io::Result<Vec<_>>>()?.into_iter().flatten();
            self.launch_links.extend(links.map(|link| link.descriptor));
        }
        Ok(true)
    }

    pub fn close(self) {
        self.links.close(self.launch_links);
    }
}
