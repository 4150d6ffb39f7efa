//! Finds the processes that a Slurm job has on this node, however Slurm is set to track them.

use std::{fs, iter, os::unix::fs::MetadataExt};

use rustc_hash::FxHashSet;

use super::{command_line::read_unmasked, environment::read_start_variables, process::read_stat};
use crate::{
    native::numbered_entries,
    problem::Problem,
    text::{printable, short_list},
};

pub struct SlurmJob {
    /// As `squeue` has it, such as `81` or `81_3`.
    id: String,
    /// Its processes when it was found.
    pub(super) first: Vec<u32>,
    /// The processes that have been looked at. Those that gpuprof runs under count among them, as
    /// they may be waiting for it to end.
    known: FxHashSet<u32>,
}

impl SlurmJob {
    pub fn find(id: &str) -> Result<Self, Problem> {
        let own_line = iter::successors(Some(std::process::id()), |&pid| parent_of(pid)).take(64);
        let mut job = Self { id: id.into(), first: Vec::new(), known: own_line.collect() };
        job.first = job.newcomers();
        if !job.first.is_empty() {
            return Ok(job);
        }
        let mut others = Vec::from_iter(numbered_entries("/proc").filter_map(job_of_step_daemon));
        others.sort();
        others.dedup();
        let cause = match others.is_empty() {
            true => "no Slurm job has a process on this node".into(),
            false => format!("it has no process on this node, which runs {}", short_list(others)),
        };
        Err(Problem::new(
            printable(&format!("cannot attach to the Slurm job {id}")),
            printable(&cause),
            printable(&format!("run gpuprof on a node that `squeue --job {id}` lists")),
        ))
    }

    /// Its processes that have started since the last call.
    pub(super) fn newcomers(&mut self) -> Vec<u32> {
        let living = FxHashSet::from_iter(numbered_entries("/proc"));
        let new = living.iter().copied().filter(|pid| !self.known.contains(pid));
        let mut members = Vec::from_iter(new.filter(|&pid| self.has(pid)));
        members.sort_unstable();
        self.known = living;
        members
    }

    /// A task may have overwritten its variables, and a daemon may have left its parent.
    fn has(&self, pid: u32) -> bool {
        let names = ["SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"];
        let [job, array, task] = read_start_variables(pid, names).unwrap_or_default();
        let in_array = array.zip(task).map(|(array, task)| format!("{array}_{task}"));
        let of_parent = || job_of_step_daemon(parent_of(pid)?);
        [job, in_array].contains(&Some(self.id.clone())) || of_parent().as_ref() == Some(&self.id)
    }
}

fn parent_of(pid: u32) -> Option<u32> {
    Some(read_stat(pid)?.ppid as u32)
}

/// The daemon that starts a step's tasks calls itself `slurmstepd: [81.0]`.
fn job_of_step_daemon(pid: u32) -> Option<String> {
    let is_roots = fs::metadata(format!("/proc/{pid}")).ok()?.uid() == 0;
    let title = is_roots.then(|| read_unmasked(pid))??.join(" ");
    // Debian's file has a suffix.
    let (_, step) = title.strip_prefix("slurmstepd")?.split_once(": [")?;
    Some(step.split_once('.')?.0.into())
}
