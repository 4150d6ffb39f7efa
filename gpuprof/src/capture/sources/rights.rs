//! A process's right to read files, and taking it on.

use std::{fs, io};

use rustix::{
    process::{Gid, Uid, getegid, geteuid, getgroups},
    thread::{self, CapabilitySet},
};

/// The real user and group that the kernel saw a thread have.
#[derive(Clone, Copy)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

const READ_ANYTHING: CapabilitySet =
    CapabilitySet::DAC_OVERRIDE.union(CapabilitySet::DAC_READ_SEARCH);

#[derive(Clone, PartialEq)]
pub struct Rights {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    capabilities: CapabilitySet,
}

impl Rights {
    /// Those of a living thread.
    pub fn of(handle: u32) -> Option<Self> {
        let status = procfs::process::Process::new(handle as i32).ok()?.status().ok()?;
        // A user namespace's capabilities are worth nothing outside it.
        let users = |of: &str| fs::read_link(format!("/proc/{of}/ns/user")).ok();
        let is_ours = users(&handle.to_string()) == users("self");
        let (uid, gid) = match status.ruid {
            0 => (status.fuid, status.fgid),
            _ => (status.ruid, status.rgid),
        };
        let capabilities = if uid == 0 && is_ours { status.capeff } else { 0 };
        // One that has ended meanwhile has no memory, and its namespaces cannot be read.
        status.vmsize?;
        Some(Self {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(gid),
            groups: status.groups.iter().map(|&group| Gid::from_raw(group)).collect(),
            capabilities: CapabilitySet::from_bits_retain(capabilities) & READ_ANYTHING,
        })
    }

    /// The same process's rights now. `None` if it has ended, and may have given these up before.
    pub fn refresh(&self, handle: u32, owner: Option<Owner>) -> Option<Self> {
        // Others could gain rights only as another program, which did not name the file.
        if !self.uid.is_root() {
            return Some(self.clone());
        }
        let dropped = owner.filter(|owner| owner.uid != 0);
        match (Self::of(handle), dropped) {
            (Some(now), None) => Some(now),
            (Some(now), Some(owner)) if now.uid.as_raw() == owner.uid => Some(now),
            (_, Some(Owner { uid, gid })) => Some(Self {
                uid: Uid::from_raw(uid),
                gid: Gid::from_raw(gid),
                groups: Vec::new(),
                capabilities: CapabilitySet::empty(),
            }),
            (None, None) => owner.map(|_| self.clone()),
        }
    }

    /// Gives up all other rights for good, in this thread alone.
    pub fn assume(&self) -> io::Result<()> {
        let Self { uid, gid, groups, capabilities } = self;
        // Only root may change groups, and a user's own processes tell them nothing new.
        if geteuid().is_root() || geteuid() != *uid {
            if getgroups()? != *groups {
                thread::set_thread_groups(groups)?;
            }
            if getegid() != *gid {
                thread::set_thread_res_gid(*gid, *gid, *gid)?;
            }
            thread::set_thread_res_uid(*uid, *uid, *uid)?;
        }
        let mut sets = thread::capabilities(None)?;
        sets.effective &= *capabilities;
        Ok(thread::set_capabilities(None, sets)?)
    }
}
