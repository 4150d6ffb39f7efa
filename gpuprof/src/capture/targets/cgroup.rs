//! Control groups, by which batch schedulers and container engines know their jobs.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{problem::Problem, proc};

const MEMBERS: &str = "cgroup.procs";

pub struct Cgroup(PathBuf);

impl Cgroup {
    /// `path` is its folder, or its name as `/proc/PID/cgroup` gives it.
    pub fn find(path: &Path) -> Result<Self, Problem> {
        let what = format!("cannot attach to the cgroup {}", path.display());
        let fix = "see the job's cgroup with `cat /proc/PID/cgroup`";
        let inside = path.strip_prefix("/").unwrap_or(path);
        let folders = [path.to_owned()]
            .into_iter()
            .chain(mount_points().map(|(mount, _)| mount.join(inside)));
        let mut found =
            folders.filter(|folder| folder.join(MEMBERS).is_file()).map(Self).peekable();
        if found.peek().is_none() {
            return Err(Problem::new(what, "there is no such cgroup", fix));
        }
        let is_other = |pid: &u32| *pid != std::process::id();
        let in_use = found.find(|cgroup| cgroup.processes().iter().any(is_other));
        in_use.ok_or_else(|| Problem::new(what, "it has no processes", fix))
    }

    /// The cgroup of a process, unless gpuprof is in it too: that one is not the process's own.
    pub fn apart_for(pid: u32) -> Option<Self> {
        let listing = proc::read_file(pid, "cgroup")?;
        let names: Vec<_> =
            listing.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/")).collect();
        // Only these hierarchies are sure to have a group for each container.
        let mut candidates = mount_points().filter_map(|(mount, controllers)| {
            let wanted = if controllers.is_empty() {
                ""
            } else {
                controllers.iter().find(|name| *name == "pids")?
            };
            Some(Self(mount.join(names.iter().find(|name| name.0 == wanted)?.1)))
        });
        candidates.find(|cgroup| {
            let members = cgroup.processes();
            members.contains(&pid) && !members.contains(&std::process::id())
        })
    }

    /// Its processes, and those of the groups inside it.
    pub fn processes(&self) -> Vec<u32> {
        let mut folders = vec![self.0.clone()];
        let mut pids = Vec::new();
        while let Some(folder) = folders.pop() {
            let members = fs::read_to_string(folder.join(MEMBERS)).unwrap_or_default();
            // Zero stands for a process outside our PID namespace.
            pids.extend(
                members.lines().filter_map(|pid| pid.parse::<u32>().ok()).filter(|&pid| pid != 0),
            );
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            folders.extend(
                entries
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                    .map(|entry| entry.path()),
            );
        }
        pids
    }
}

/// Where each hierarchy is mounted, and its options. Version 2 comes first, and is given none.
fn mount_points() -> impl Iterator<Item = (PathBuf, Vec<String>)> {
    let mounts = proc::read_mounts().unwrap_or_default().into_iter();
    let mut hierarchies: Vec<_> = mounts
        .filter_map(|mount| match mount.fs_vfstype.as_str() {
            "cgroup2" => Some((mount.fs_file.into(), Vec::new())),
            "cgroup" => Some((mount.fs_file.into(), Vec::from_iter(mount.fs_mntops.into_keys()))),
            _ => None,
        })
        .collect();
    hierarchies.sort_by_key(|(_, options)| !options.is_empty());
    hierarchies.into_iter()
}
