//! Takes up a job that is already running.

use anyhow::Result;
use gpuprof_common::{maps::Target, python::Memory};
use rustc_hash::FxHashSet;

use super::{Cgroup, GpuUsers, SlurmJob, command_line, drops::Drops, job::Job, process};
use crate::{
    access, clock,
    native::{Mappings, RemoteMemory, Task, numbered_entries},
    problem::{Problem, reason, through_sudo},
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
    let status = procfs::process::Process::new(id as i32).and_then(|process| process.status());
    let pid = status.map_err(|_| Problem::new(&what, "there is no such process", fix))?.tgid as u32;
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

impl Job {
    pub fn attach(&mut self, targets: &Targets) -> Result<()> {
        for caveat in targets.gpu_users.iter().flat_map(|users| &users.caveats) {
            self.sink.note(caveat.clone());
        }
        // The kernel follows what a process forks from the moment it is followed, so listing its
        // children after that misses none.
        let mut seen = FxHashSet::from_iter([std::process::id()]);
        let mut generation = targets.roots();
        while !generation.is_empty() {
            for &pid in generation.iter().filter(|&&pid| seen.insert(pid)) {
                self.adopt_if_new(pid)?;
            }
            let is_child = |pid: &u32| {
                let parent = || process::read_stat(*pid).map(|stat| stat.ppid as u32);
                !seen.contains(pid)
                    && parent().is_some_and(|parent| {
                        parent != std::process::id() && seen.contains(&parent)
                    })
            };
            generation = numbered_entries("/proc").filter(is_child).collect();
        }
        Ok(())
    }

    pub(super) fn adopt_if_new(&mut self, pid: u32) -> Result<()> {
        let is_followed = self.bpf.as_ref().is_some_and(|bpf| bpf.follows(pid));
        let is_ours = || pid == std::process::id() || access::is_helper(pid);
        if is_followed || self.processes.contains_key(&pid) || is_ours() {
            return Ok(());
        }
        self.adopt(pid)
    }

    /// Takes up a process, in place of any that had its PID.
    pub(super) fn adopt(&mut self, pid: u32) -> Result<()> {
        let Some(first) = Task::living_in(pid).next() else { return Ok(()) };
        let parent =
            process::read_stat(pid).and_then(|stat| self.processes.get(&(stat.ppid as u32)));
        let words =
            command_line::read_unmasked(first.tid).unwrap_or_else(|| Vec::from_iter(first.name()));
        let command = match parent {
            // Readers tell a fork by its having the same command.
            Some(parent) if parent.command.unmasked == words => parent.command.clone(),
            _ => self.commands.mask(first.tid, words),
        };
        let parent = parent.map_or(0, |parent| parent.record.key);
        let process = self.add_process(pid, command, self.clock.now());
        process.handle = first.tid;
        if process.record.parent == 0 {
            process.record.parent = parent;
        }
        self.processes[&pid].publish(&mut self.sink);

        // First, so that its very first events have stacks. The second look finds what it has
        // loaded in between.
        self.look_into(pid);
        self.changed.insert(pid);
        if let Some(bpf) = &mut self.bpf {
            // Its kernels may all have been looked up, and later this would hold up its events.
            let mappings = self.processes[&pid].mappings.iter();
            let modules = mappings.filter_map(|mapping| mapping.module.as_ref());
            modules.for_each(|module| self.stacks.stubs.prepare(module));
            bpf.follow(pid, Target { generation: clock::monotonic() })?;
        }

        let time = self.clock.now();
        let threads = Vec::from_iter(Task::living_in(pid));
        if threads.is_empty() {
            self.give_up(pid, time);
        }
        for task in threads {
            let drops = self.bpf.as_ref().map(|bpf| bpf.drops_of(task.tid)).transpose()?;
            self.thread(task, time).0.drops = Drops::starting_at(drops);
            self.take_up_if_asleep(task, time);
        }
        if let Some(process) = self.processes.get_mut(&pid) {
            process.name_threads(|_| true, &mut self.sink);
        }
        Ok(())
    }

    /// Starts the wait of a thread that may send no event for the whole recording.
    ///
    /// Should it wake while we read, its own events end this wait where it began.
    pub(super) fn take_up_if_asleep(&mut self, task: Task, time: u64) {
        if self.bpf.is_some()
            && task.state() != Some(b'R')
            && let Some((mut moment, Some(why))) = self.observe(task, task.turns().as_ref(), time)
        {
            self.follow_backward(task, &mut moment, Some(why));
            let (timeline, sink) = self.timeline(task, time);
            timeline.left_cpu(&moment, why, sink);
        }
    }
}
