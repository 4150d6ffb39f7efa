//! The running processes that the user has selected.

use gpuprof_common::python::Memory;
use rustc_hash::FxHashSet;

use super::{Cgroup, GpuUsers, SlurmJob};
use crate::{
    access,
    native::{Mappings, RemoteMemory, Task, numbered_entries},
    problem::{Problem, reason, through_sudo},
    proc::{read_stat, read_status},
};

/// What to record, along with all descendants.
#[derive(Default)]
pub struct Targets {
    pub pids: Vec<u32>,
    /// Whatever is in it now, or joins it later.
    pub cgroup: Option<Cgroup>,
    /// Likewise.
    pub slurm_job: Option<SlurmJob>,
    /// What is on a GPU now, if that and whatever comes later is wanted.
    pub gpu_users: Option<GpuUsers>,
}

impl Targets {
    pub fn roots(&self) -> Vec<u32> {
        let mut roots = self.pids.clone();
        roots.extend(self.cgroup.iter().flat_map(Cgroup::processes));
        roots.extend(self.slurm_job.iter().flat_map(|job| &job.first));
        roots.extend(self.gpu_users.iter().flat_map(|users| &users.first));
        roots
    }

    /// The processes that may have joined the cgroup or the Slurm job since the last call.
    pub fn joiners(&mut self) -> Vec<u32> {
        let steps = self.slurm_job.iter_mut().flat_map(SlurmJob::newcomers);
        self.cgroup.iter().flat_map(Cgroup::processes).chain(steps).collect()
    }

    /// Fails unless we may read the memory of each process named, or of some of the others.
    pub fn check_access(&self) -> Result<(), Problem> {
        self.pids.iter().copied().try_for_each(check_access)?;
        self.roots().into_iter().map(check_access).reduce(Result::or).unwrap_or(Ok(()))
    }
}

/// The living process that `id` names, or that has a thread of that id.
pub fn find_process(id: u32) -> Result<u32, Problem> {
    let what = format!("cannot attach to pid {id}");
    let fix = "find the job's pid with `pgrep -af python` or `nvidia-smi`";
    let missing = || Problem::new(&what, "there is no such process", fix);
    let pid = read_status(id).ok_or_else(missing)?.tgid as u32;
    if pid == std::process::id() {
        return Err(Problem::new(what, "that is gpuprof itself", fix));
    }
    if Task::living_in(pid).next().is_none() {
        return Err(Problem::new(what, "it has already exited", fix));
    }
    Ok(pid)
}

fn check_access(pid: u32) -> Result<(), Problem> {
    let Some(Task { tid, .. }) = Task::living_in(pid).next() else { return Ok(()) };
    // Yama lets a user list the mappings of their own processes, but not read them.
    let is_readable = |mappings: &Mappings| {
        // The kernel's own pages come first, since those of a file may have to be fetched.
        let mut mappings = Vec::from_iter(mappings.iter());
        mappings.sort_by_key(|mapping| mapping.inode != 0);
        let memory = RemoteMemory::new(tid);
        mappings.is_empty() || mappings.iter().any(|mapping| memory.word(mapping.start).is_some())
    };
    let cause = match access::if_answered(|| Mappings::read(tid).map(|all| is_readable(&all))) {
        // Only one who may read it is kept waiting.
        None | Some(Ok(true)) => return Ok(()),
        Some(Ok(false)) => "permission denied".into(),
        Some(Err(error)) => reason(&error),
    };
    let fix = match nix::unistd::geteuid().is_root() {
        true => {
            "start the container with --cap-add SYS_PTRACE, or let gpuprof launch the job".into()
        }
        false => format!("{}, or give it CAP_SYS_PTRACE", through_sudo()),
    };
    Err(Problem::new(format!("cannot read the memory of pid {pid}"), cause, fix))
}

/// Some processes and all their descendants but gpuprof, parents first.
///
/// Children are listed only once all of their parents' generation has been taken. The kernel reports
/// what a process forks from the moment that it is followed, so then none is missed.
pub struct Descendants {
    seen: FxHashSet<u32>,
    generation: std::vec::IntoIter<u32>,
    has_parents: bool,
}

impl Descendants {
    pub fn of(roots: Vec<u32>) -> Self {
        let seen = FxHashSet::from_iter([std::process::id()]);
        Self { seen, generation: roots.into_iter(), has_parents: false }
    }

    fn is_unseen_child(&self, pid: u32) -> bool {
        let is_seen = |parent| parent != std::process::id() && self.seen.contains(&parent);
        !self.seen.contains(&pid) && read_stat(pid).is_some_and(|stat| is_seen(stat.ppid as u32))
    }
}

impl Iterator for Descendants {
    type Item = u32;

    fn next(&mut self) -> Option<u32> {
        loop {
            if let Some(pid) = self.generation.find(|&pid| self.seen.insert(pid)) {
                self.has_parents = true;
                return Some(pid);
            }
            if !std::mem::take(&mut self.has_parents) {
                return None;
            }
            let children = numbered_entries("/proc").filter(|&pid| self.is_unseen_child(pid));
            self.generation = Vec::from_iter(children).into_iter();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader},
        process::{Command, Stdio},
    };

    use super::Descendants;

    #[test]
    fn a_parent_comes_before_its_child_and_gpuprof_is_left_out() {
        let mut shell = Command::new("sh")
            .args(["-c", "sh -c 'echo $$; read line'; true"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let child = BufReader::new(shell.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let found = Vec::from_iter(Descendants::of(vec![std::process::id(), shell.id()]));
        shell.wait().unwrap();
        assert_eq!(found, [shell.id(), child.parse().unwrap()]);
    }
}
