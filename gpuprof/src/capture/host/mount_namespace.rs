//! What a file's name means to one process. Finding that out asks only `/proc`, which cannot hang.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use nix::time::{ClockId, clock_gettime};

use crate::{
    access::{self, Owner, Rights},
    proc::read_stat,
};

pub struct MountNamespace {
    /// Unique in this run.
    pub id: u64,
    pub root: Arc<Root>,
    /// Its working folder, within that root.
    pub folder: PathBuf,
    pub rights: Rights,
    /// When its program began, in nanoseconds since the Unix epoch.
    pub started: u64,
}

pub struct Root {
    pub folder: File,
    /// Keeps a container's volumes mounted after its last process has gone.
    _mounts: File,
    place: Place,
}

/// A mount namespace, and a folder in it.
type Place = [PathBuf; 2];

impl MountNamespace {
    /// `handle` is a living thread of the process.
    pub fn of(handle: u32, started: u64) -> Option<Self> {
        let (root, folder) = locate(handle, None)?;
        Some(Self::new(root, folder, Rights::of(handle)?, started))
    }

    fn new(root: Arc<Root>, folder: PathBuf, rights: Rights, started: u64) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self { id: COUNT.fetch_add(1, Ordering::Relaxed), root, folder, rights, started }
    }

    /// The same process's namespace now, or as it last was if it has ended.
    pub fn refresh(known: &Arc<Self>, handle: u32, owner: Option<Owner>) -> Option<Arc<Self>> {
        let rights = known.rights.refresh(handle, owner)?;
        let (root, folder) = locate(handle, Some(&known.root))
            .unwrap_or_else(|| (known.root.clone(), known.folder.clone()));
        if Arc::ptr_eq(&root, &known.root) && folder == known.folder && rights == known.rights {
            return Some(known.clone());
        }
        Some(Arc::new(Self::new(root, folder, rights, known.started)))
    }
}

fn locate(handle: u32, known: Option<&Arc<Root>>) -> Option<(Arc<Root>, PathBuf)> {
    let path = |name| format!("/proc/{handle}/{name}");
    let link = |name| fs::read_link(path(name)).ok();
    let place = [link("ns/mnt")?, link("root")?];
    let folder = link("cwd")?;
    let folder = Path::new("/").join(folder.strip_prefix(&place[1]).unwrap_or(&folder));
    if let Some(known) = known.filter(|known| known.place == place) {
        return Some((known.clone(), folder));
    }
    let root = access::locate(path("root")).ok()?;
    let mounts = File::open(path("ns/mnt")).ok()?;
    Some((Arc::new(Root { folder: root, _mounts: mounts, place }), folder))
}

/// When the program began that a process runs, in nanoseconds since the Unix epoch.
pub fn program_start(pid: u32) -> Option<u64> {
    // A fork runs what its parent had loaded, and has its stack at the same random address.
    let forked_from = |child: &procfs::process::Stat| {
        read_stat(child.ppid as u32)
            .filter(|parent| parent.startstack == child.startstack && parent.startstack != 0)
    };
    let first = std::iter::successors(read_stat(pid), forked_from).last()?;
    // Rounded up, or a file written just before would seem newer.
    let start = Duration::from_millis((first.starttime + 1) * 1000 / procfs::ticks_per_second());
    let uptime = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
    let boot = SystemTime::UNIX_EPOCH.elapsed().ok()?.checked_sub(uptime)?;
    Some((boot + start).as_nanos() as u64)
}
