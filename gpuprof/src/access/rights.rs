//! The credentials with which a process reads files, and switching a helper to them.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, AsRawFd, RawFd},
        unix::fs::MetadataExt,
    },
    sync::Arc,
};

use rustix::{
    process::{DumpableBehavior, Gid, Uid, getegid, geteuid, getgroups, set_dumpable_behavior},
    thread::{self, CapabilitySet, CapabilitySets, LinkNameSpaceType},
};

use crate::proc::read_status;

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
    /// With a `namespace`, they hold only inside it.
    capabilities: CapabilitySet,
    /// The user namespace, unless it is ours. FUSE's `allow_other` holds only inside it.
    namespace: Option<Namespace>,
    /// Whether to join the namespace with no capabilities, which only its owner can.
    is_visitor: bool,
}

#[derive(Clone)]
struct Namespace {
    file: Arc<File>,
    inode: u64,
}

impl PartialEq for Namespace {
    fn eq(&self, other: &Self) -> bool {
        self.inode == other.inode
    }
}

impl Rights {
    /// The rights of a living thread.
    pub fn of(tid: u32) -> Option<Self> {
        let status = read_status(tid)?;
        // A thread that has exited meanwhile has no memory.
        status.vmsize?;
        let namespace = match fs::metadata("/proc/self/ns/user") {
            Ok(ours) => {
                let file = Arc::new(File::open(format!("/proc/{tid}/ns/user")).ok()?);
                let inode = file.metadata().ok()?.ino();
                (inode != ours.ino()).then_some(Namespace { file, inode })
            }
            // The kernel was built without user namespaces.
            Err(_) => None,
        };
        let (uid, gid) = match status.ruid {
            0 => (status.fuid, status.fgid),
            _ => (status.ruid, status.rgid),
        };
        let capabilities = if uid == 0 || namespace.is_some() { status.capeff } else { 0 };
        Some(Self {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(gid),
            groups: status.groups.iter().map(|&group| Gid::from_raw(group)).collect(),
            capabilities: CapabilitySet::from_bits_retain(capabilities) & READ_ANYTHING,
            namespace,
            is_visitor: false,
        })
    }

    /// The rights of the calling thread.
    pub fn own() -> io::Result<Self> {
        Ok(Self {
            uid: geteuid(),
            gid: getegid(),
            groups: getgroups()?,
            capabilities: thread::capabilities(None)?.effective & READ_ANYTHING,
            namespace: None,
            is_visitor: false,
        })
    }

    /// What this user has by entering the user namespace of `job`, as its owner may.
    pub fn visiting(self, job: &Self) -> Self {
        let Some(namespace) = job.namespace.clone() else { return self };
        Self { capabilities: READ_ANYTHING, namespace: Some(namespace), is_visitor: true, ..self }
    }

    /// These, and the right to read other processes' memory.
    pub(super) fn with_ptrace(self) -> Self {
        Self { capabilities: self.capabilities | CapabilitySet::SYS_PTRACE, ..self }
    }

    pub fn is_root(&self) -> bool {
        self.uid.is_root()
    }

    /// The same process's rights now. `None` if it has ended, and may have given these up before.
    pub fn refresh(&self, tid: u32, owner: Option<Owner>) -> Option<Self> {
        // An unprivileged process can gain rights only by exec, and that program did not name the file.
        if !self.is_root() && self.capabilities.is_empty() {
            return Some(self.clone());
        }
        let dropped = owner.filter(|owner| owner.uid != self.uid.as_raw());
        match (Self::of(tid), dropped) {
            (Some(now), None) => Some(now),
            (Some(now), Some(owner)) if now.uid.as_raw() == owner.uid => Some(now),
            (_, Some(Owner { uid, gid })) => Some(Self {
                uid: Uid::from_raw(uid),
                gid: Gid::from_raw(gid),
                groups: Vec::new(),
                capabilities: CapabilitySet::empty(),
                ..self.clone()
            }),
            (None, None) => owner.map(|_| self.clone()),
        }
    }

    /// What must stay open for [`Self::assume`].
    pub(super) fn descriptor(&self) -> Option<RawFd> {
        self.namespace.as_ref().map(|namespace| namespace.file.as_raw_fd())
    }

    /// Gives up all other rights for good. The process must have no other thread.
    pub(super) fn assume(&self) -> io::Result<()> {
        // If dumpable, that user could read our memory, which holds data on other jobs.
        // Each change of ids resets this.
        let hide = || set_dumpable_behavior(DumpableBehavior::NotDumpable);
        self.take_ids()?;
        hide()?;
        let mut capabilities = self.capabilities;
        if let Some(Namespace { file, .. }) = &self.namespace {
            keep_only(if self.is_visitor { CapabilitySet::empty() } else { CapabilitySet::all() })?;
            let kind = Some(LinkNameSpaceType::User);
            // Failing is no error, since most files can be read without it.
            if thread::move_into_link_name_space(file.as_fd(), kind).is_err() {
                capabilities = CapabilitySet::empty();
            }
            hide()?;
        }
        keep_only(capabilities)
    }

    fn take_ids(&self) -> io::Result<()> {
        let Self { uid, gid, groups, .. } = self;
        // Without root, groups cannot be changed, and a user who reads their own job needs no change.
        if geteuid().is_root() || geteuid() != *uid {
            thread::set_keep_capabilities(true)?;
            if getgroups()? != *groups {
                thread::set_thread_groups(groups)?;
            }
            if getegid() != *gid {
                thread::set_thread_res_gid(*gid, *gid, *gid)?;
            }
            thread::set_thread_res_uid(*uid, *uid, *uid)?;
        }
        Ok(())
    }
}

fn keep_only(wanted: CapabilitySet) -> io::Result<()> {
    let kept = thread::capabilities(None)?.permitted & wanted;
    let inheritable = CapabilitySet::empty();
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable };
    Ok(thread::set_capabilities(None, sets)?)
}
