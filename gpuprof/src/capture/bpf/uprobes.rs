//! Puts the entry and return probes on a library, and takes them off.
//!
//! They go on the file, not on a process: only so do they cover a child from its first call.

use std::{
    collections::BTreeMap,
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
    pausable: BTreeMap<Frequency, PausableProbes>,
}

/// Probes that the budget may take off for a while.
#[derive(Default)]
struct PausableProbes {
    sites: Vec<(File, Vec<Site>)>,
    is_paused: bool,
    links: Vec<OwnedFd>,
    /// The threads that are closing earlier links.
    closers: Vec<thread::JoinHandle<()>>,
}

impl PausableProbes {
    fn add(&mut self, file: &File, sites: &[Site], hooks: &Hooks) -> io::Result<()> {
        if !self.is_paused {
            self.links.extend(hooks.attach(file, sites)?.into_iter().map(|link| link.descriptor));
        }
        self.sites.push((file.try_clone()?, sites.into()));
        Ok(())
    }

    /// On other threads, since the kernel takes the probes off at once but then blocks the `close`.
    fn pause(&mut self) {
        // If no thread can be started, the link is closed here.
        let close = |link| thread::Builder::new().spawn(move || drop(link)).ok();
        self.closers.extend(self.links.drain(..).filter_map(close));
        self.is_paused = true;
    }

    fn resume(&mut self, hooks: &Hooks) -> io::Result<bool> {
        self.closers.retain(|closer| !closer.is_finished());
        if self.is_paused && self.closers.is_empty() {
            let links = self.sites.iter().map(|(file, sites)| hooks.attach(file, sites));
            let links = links.collect::<io::Result<Vec<_>>>()?.into_iter().flatten();
            self.links.extend(links.map(|link| link.descriptor));
            self.is_paused = false;
        }
        Ok(!self.is_paused)
    }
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
        let inodes = InodeFinder::load(ebpf, path)?;
        Ok(Self { hooks, links, inodes, pausable: BTreeMap::new() })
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

    /// The probes on tensors can be paused, and so can those on launches where there are windows.
    pub fn attach(&mut self, file: &File, sites: &[Site]) -> Result<()> {
        let is_pausable = |site: &Site| match site.frequency {
            Frequency::Launch => self.has_windows(),
            frequency => frequency == Frequency::Tensor,
        };
        let (pausable, others): (Vec<_>, Vec<_>) = sites.iter().copied().partition(is_pausable);
        self.links.add(self.hooks.attach(file, &others)?);
        for sites in pausable.chunk_by(|one, other| one.frequency == other.frequency) {
            self.pausable.entry(sites[0].frequency).or_default().add(file, sites, &self.hooks)?;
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

    /// Takes off the probes of this frequency, which must be one that can be paused.
    pub fn pause(&mut self, frequency: Frequency) {
        self.pausable.entry(frequency).or_default().pause();
    }

    /// Returns false while the old probes may still be on, since each call would then count twice.
    pub fn resume(&mut self, frequency: Frequency) -> Result<bool> {
        Ok(self.pausable.entry(frequency).or_default().resume(&self.hooks)?)
    }

    pub fn close(self) {
        self.links.close(self.pausable.into_values().flat_map(|probes| probes.links).collect());
    }
}
