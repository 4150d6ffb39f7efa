//! Tells whether any file system that a process has mounted can hang, by reading only `/proc`.

use std::{
    cell::RefCell,
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    rc::Rc,
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;

use crate::text;

/// File systems that need no server. An overlay or an image hangs only if the one under it does.
const LOCAL: &str = "autofs bcachefs binder binfmt_misc bpf btrfs cgroup cgroup2 configfs cpuset \
    debugfs devpts devtmpfs efivarfs erofs exfat ext2 ext3 ext4 f2fs fusectl hugetlbfs iso9660 \
    mqueue nfsd nsfs ntfs3 overlay proc pstore ramfs resctrl rootfs rpc_pipefs securityfs selinuxfs \
    squashfs sysfs tmpfs tracefs vfat xfs zfs";
/// Those among them that are not stacked on another file system.
const INDEPENDENT: [&str; 6] = ["btrfs", "devtmpfs", "ext4", "tmpfs", "xfs", "zfs"];
const INITIAL_USER_NAMESPACE: u64 = 0xefff_fffd;
const CACHE_LIFETIME: Duration = Duration::from_secs(2);

thread_local! {
    static CACHE: RefCell<MountCache> = RefCell::default();
}

#[derive(Default)]
struct MountCache {
    since: Option<Instant>,
    by_thread: FxHashMap<u32, Rc<Mounts>>,
    by_namespace: FxHashMap<Option<PathBuf>, Rc<Mounts>>,
}

struct Mounts {
    all: Vec<Mount>,
    can_hang: bool,
}

struct Mount {
    id: u64,
    point: PathBuf,
    /// Its type, unless that is known to need no server.
    served_as: Option<String>,
    /// Whether it is stacked on no other file system, and needs no server.
    is_independent: bool,
}

/// `tid` is any living thread of the process.
pub fn can_hang(tid: u32) -> bool {
    mounts_of(tid).can_hang
}

/// Whether a file of that process is sure to answer.
pub fn is_local(tid: u32, file: &File) -> bool {
    let id = mount_of(file);
    let look_up = || {
        let mounts = mounts_of(tid);
        let mount = mounts.all.iter().find(|mount| mount.id == id)?;
        Some(mount.is_independent || !mounts.can_hang)
    };
    look_up().unwrap_or_else(|| {
        // Its mount is new, or was detached, as hung ones often are.
        CACHE.take();
        look_up().unwrap_or(false)
    })
}

/// The type of the file system that a file of ours is on, if that has a server.
pub fn served_as(file: &File) -> Option<String> {
    let id = mount_of(file);
    mounts_of(std::process::id()).all.iter().find(|mount| mount.id == id)?.served_as.clone()
}

/// The id of a file's mount, or zero.
pub fn mount_of(file: &File) -> u64 {
    let fdinfo = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd()));
    let id = |line: &str| line.strip_prefix("mnt_id:")?.trim().parse().ok();
    fdinfo.unwrap_or_default().lines().find_map(id).unwrap_or(0)
}

/// The id of the mount that an absolute path lies on, assuming no symbolic links, or zero.
pub fn mount_at(tid: u32, path: &Path) -> u64 {
    let mounts = mounts_of(tid);
    let above = mounts.all.iter().filter(|mount| path.starts_with(&mount.point));
    above.max_by_key(|mount| mount.point.as_os_str().len()).map_or(0, |mount| mount.id)
}

fn mounts_of(tid: u32) -> Rc<Mounts> {
    CACHE.with_borrow_mut(|cache| {
        if cache.since.is_none_or(|since| since.elapsed() > CACHE_LIFETIME) {
            *cache = MountCache { since: Some(Instant::now()), ..Default::default() };
        }
        cache.mounts_of(tid)
    })
}

impl MountCache {
    fn mounts_of(&mut self, tid: u32) -> Rc<Mounts> {
        if let Some(mounts) = self.by_thread.get(&tid) {
            return mounts.clone();
        }
        // The file systems under a container's overlay are visible only outside it.
        let own = std::process::id();
        let can_ours_hang = tid != own && self.mounts_of(own).can_hang;
        let namespace = fs::read_link(format!("/proc/{tid}/ns/mnt")).ok();
        let read = || {
            let mut mounts = Mounts::read(tid);
            mounts.can_hang |= can_ours_hang;
            Rc::new(mounts)
        };
        let mounts = self.by_namespace.entry(namespace).or_insert_with(read);
        self.by_thread.entry(tid).or_insert(mounts.clone()).clone()
    }
}

impl Mounts {
    fn read(tid: u32) -> Self {
        let listing = fs::read(format!("/proc/{tid}/mountinfo")).unwrap_or_default();
        let users = fs::metadata(format!("/proc/{tid}/ns/user"));
        let is_rootless = users.is_ok_and(|users| users.ino() != INITIAL_USER_NAMESPACE);
        Self::parse(&text::from_bytes(&listing), is_rootless)
    }

    /// Each line is `id parent device root point options... - type source options`. Paths may hold
    /// any bytes, which procfs would refuse.
    fn parse(listing: &str, is_rootless: bool) -> Self {
        let mut mounts = Self { all: Vec::new(), can_hang: false };
        for (start, end) in listing.lines().filter_map(|line| line.split_once(" - ")) {
            let (kind, source) = end.split_once(' ').unwrap_or_default();
            let is_independent = INDEPENDENT.contains(&kind)
                && !["/dev/loop", "/dev/nbd"].iter().any(|image| source.starts_with(image));
            let served_as = LOCAL.split(' ').all(|local| local != kind).then(|| kind.to_owned());
            // A rootless container's layers are FUSE mounts that no mount table shows.
            mounts.can_hang |= served_as.is_some() || is_rootless && kind == "overlay";
            let mut fields = start.split(' ');
            let id = fields.next().and_then(|id| id.parse().ok());
            if let Some((id, point)) = id.zip(fields.nth(3)) {
                mounts.all.push(Mount { id, point: point.into(), served_as, is_independent });
            }
        }
        mounts
    }
}

#[cfg(test)]
mod tests {
    use super::Mounts;

    #[test]
    fn only_file_systems_known_to_be_local_are_trusted() {
        let can_hang = |kind: &str, is_rootless| {
            let listing = format!(
                "32 2 254:0 / / rw shared:1 - ext4 /dev/vda rw\n40 32 0:50 / /a rw - {kind} b rw\n"
            );
            Mounts::parse(&listing, is_rootless).can_hang
        };
        for kind in ["nfs4", "lustre", "fuse", "fuse.squashfuse", "yet-unknown"] {
            assert!(can_hang(kind, false), "{kind}");
        }
        assert!(!can_hang("xfs", true) && !can_hang("fusectl", false));
        assert!(!can_hang("overlay", false) && can_hang("overlay", true));
        let is_independent =
            |end| Mounts::parse(&format!("1 2 0:3 / / rw - {end} rw"), false).all[0].is_independent;
        assert!(is_independent("ext4 /dev/vda"));
        assert!(!is_independent("ext4 /dev/loop3") && !is_independent("overlay overlay"));
    }
}
