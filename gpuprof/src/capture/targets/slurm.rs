//! Finds the processes that a Slurm job has on this node, however Slurm is set to track them.

use std::{fs, iter, os::unix::fs::MetadataExt};

use rustc_hash::FxHashSet;

use crate::{
    capture::{host::environment::read_start_variables, processes::read_unmasked},
    frameworks::launchers::{SLURM_JOB_VARIABLES, is_in_slurm_job, slurm_job_in_title},
    native::numbered_entries,
    problem::Problem,
    proc::read_stat,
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
        let ancestors = iter::successors(Some(std::process::id()), |&pid| parent_of(pid)).take(64);
        let mut job = Self { id: id.into(), first: Vec::new(), known: ancestors.collect() };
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
        let values = read_start_variables(pid, SLURM_JOB_VARIABLES).unwrap_or_default();
        let of_parent = || job_of_step_daemon(parent_of(pid)?);
        is_in_slurm_job(values, &self.id) || of_parent().as_ref() == Some(&self.id)
    }
}

fn parent_of(pid: u32) -> Option<u32> {
    Some(read_stat(pid)?.ppid as u32)
}

/// The job's id, if this is the daemon that starts a step's tasks.
fn job_of_step_daemon(pid: u32) -> Option<String> {
    let is_roots = fs::metadata(format!("/proc/{pid}")).ok()?.uid() == 0;
    let title = is_roots.then(|| read_unmasked(pid))??.join(" ");
    slurm_job_in_title(&title).map(String::from)
}
