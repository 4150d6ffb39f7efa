//! Tells a process's rank and job from the variables that launchers set.

use sha2::{Digest, Sha256};

use super::{
    Shell,
    environment::{read_start_variables, read_variables},
    job::Job,
    process::Process,
};
use crate::{
    recording::{Launcher, Rank, SECOND},
    secrets::Masking,
    text,
};

/// Each launcher's variables for the rank and for their number, the innermost launcher first.
/// A batch script has `SLURM_PROCID` too, but only the tasks of `srun` have a step.
const LAUNCHERS: [(Launcher, &str, &str); 3] = [
    (Launcher::Other, "RANK", "WORLD_SIZE"),
    (Launcher::OpenMpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    (Launcher::Slurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];
const RUN_ID: &str = "TORCHELASTIC_RUN_ID";
const STEP: &str = "SLURM_STEP_ID";
/// The outermost first.
const JOB_IDS: [&str; 4] = ["SLURM_JOB_ID", RUN_ID, "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"];
const NAMES: [&str; 11] = {
    let [a, b, c] = LAUNCHERS;
    let [d, e, f, g] = JOB_IDS;
    [a.1, a.2, b.1, b.2, c.1, c.2, d, e, f, g, STEP]
};
const LONGEST_ID: usize = 64;

/// A script may set `RANK` itself. It is looked at when this old, and whenever its age has grown fourfold.
const FIRST_LOOK: u64 = 2 * SECOND;
const LOOKS_AT_ONCE: usize = 4;

/// Where a process stands, by its variables.
#[derive(Default)]
pub struct Membership {
    pub job: Option<String>,
    /// Also that of a job of one.
    pub rank: Option<Rank>,
}

impl Membership {
    /// gpuprof's own, or that of whoever ran sudo.
    pub fn own() -> Self {
        let variable = |name| Some(Shell::get().variable(name)?.to_string_lossy().into_owned());
        Self::from_values(&NAMES.map(variable))
    }

    /// That of a running process, as it is now.
    pub fn of(pid: u32) -> Self {
        read_variables(pid, NAMES).map(|it| Self::from_values(&it.values)).unwrap_or_default()
    }

    pub fn rank_among_several(self) -> Option<Rank> {
        self.rank.filter(|rank| rank.world_size > 1)
    }

    fn from_values(values: &[Option<String>; NAMES.len()]) -> Self {
        let value = |name| values[NAMES.iter().position(|&it| it == name)?].as_deref();
        // That is torchrun's id unless it is given one.
        let job = JOB_IDS.into_iter().filter_map(value).find(|id| !["", "none"].contains(id));
        let job = job.map(|id| text::cut(id.into(), LONGEST_ID));
        let rank = LAUNCHERS.into_iter().find_map(|(launcher, number, size)| {
            let number = value(number)?.parse().ok()?;
            let world_size = value(size)?.parse().ok()?;
            let is_torchrun = launcher == Launcher::Other && value(RUN_ID).is_some();
            let launcher = if is_torchrun { Launcher::Torchrun } else { launcher }.into();
            let job = job.clone().unwrap_or_default();
            // torchrun is often started by a step for each node.
            let is_task = !is_torchrun && value("SLURM_STEP_NUM_TASKS") == value(size);
            let step = value(STEP).filter(|_| is_task).and_then(|step| step.parse().ok());
            (number < world_size).then_some(Rank { number, world_size, job, launcher, step })
        });
        Self { job, rank }
    }
}

pub fn host_name() -> String {
    nix::sys::utsname::uname().map(|it| it.nodename().to_string_lossy().into()).unwrap_or_default()
}

impl Job {
    /// Takes a new program's rank from the variables that it was started with, which is quick.
    pub(super) fn find_rank(&mut self, pid: u32) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        if process.next_rank_look.is_none() {
            process.next_rank_look = Some(FIRST_LOOK * u64::from(process.was_seen_to_start));
            if let Ok(values) = read_start_variables(process.handle, NAMES)
                && process.take_rank(Membership::from_values(&values), self.commands.masking)
            {
                process.publish(&mut self.sink);
            }
        }
    }

    /// Looks at the present variables of a few of the Python processes that are due.
    pub(super) fn review_ranks(&mut self, now: u64) {
        let is_due = |it: &&mut Process| {
            it.runtime.is_some()
                && it.record.rank.as_ref().is_none_or(|rank| rank.launcher() != Launcher::Torchrun)
                && now.saturating_sub(it.record.start) >= it.next_rank_look.unwrap_or(FIRST_LOOK)
        };
        let mut due = Vec::from_iter(self.processes.values_mut().filter(is_due));
        due.sort_unstable_by_key(|process| (process.next_rank_look, process.record.key));
        for process in due.into_iter().take(LOOKS_AT_ONCE) {
            process.next_rank_look =
                Some(FIRST_LOOK.max(4 * now.saturating_sub(process.record.start)));
            if process.take_rank(Membership::of(process.handle), self.commands.masking) {
                process.publish(&mut self.sink);
            }
        }
    }
}

/// An id may be an argument's value, as torchrun's is. A digest still tells jobs apart.
fn mask_job_id(id: String, masking: Masking) -> String {
    if masking == Masking::LikelySecrets || id.bytes().all(|byte| byte.is_ascii_digit()) {
        return id;
    }
    Sha256::digest(id)[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Process {
    /// Returns whether that is news. One that has cleared its variables stays what it was.
    fn take_rank(&mut self, membership: Membership, masking: Masking) -> bool {
        let mask = |rank: Rank| Rank { job: mask_job_id(rank.job, masking), ..rank };
        let rank = membership.rank_among_several().map(mask).or(self.record.rank.clone());
        std::mem::replace(&mut self.record.rank, rank) != self.record.rank
    }
}
