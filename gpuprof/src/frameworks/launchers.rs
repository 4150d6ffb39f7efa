//! The launchers of distributed jobs: their environment variables and command lines.

use crate::{
    recording::{Launcher, Rank},
    text,
};

/// Each launcher's variables for the rank and the world size, the innermost launcher first.
/// A batch script has `SLURM_PROCID` too, but only the tasks of `srun` have a step.
const RANKS: [(Launcher, &str, &str); 3] = [
    (Launcher::Other, "RANK", "WORLD_SIZE"),
    (Launcher::OpenMpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    (Launcher::Slurm, "SLURM_PROCID", SLURM_TASKS),
];
/// The variables that identify a job, the outermost launcher's first.
const JOB_IDS: [&str; 4] = [SLURM_JOB, TORCHRUN_ID, "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"];
const TORCHRUN_ID: &str = "TORCHELASTIC_RUN_ID";
const SLURM_JOB: &str = "SLURM_JOB_ID";
const SLURM_STEP: &str = "SLURM_STEP_ID";
const SLURM_TASKS: &str = "SLURM_STEP_NUM_TASKS";
/// Job ids that mean nothing. torchrun's is `none` unless it is given one.
const NO_JOB_ID: [&str; 2] = ["", "none"];
const MAX_JOB_ID_BYTES: usize = 64;

/// Scripts and modules that run the module named by their own `-m`.
const MODULE_RUNNERS: [&str; 5] =
    ["torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate", "deepspeed"];

/// All the variables that [`JobRank::from_variables`] needs.
pub const RANK_VARIABLES: [&str; 2 * RANKS.len() + JOB_IDS.len() + 1] = {
    let mut names = [SLURM_STEP; _];
    let mut index = 0;
    while index < RANKS.len() {
        names[2 * index] = RANKS[index].1;
        names[2 * index + 1] = RANKS[index].2;
        index += 1;
    }
    while index < RANKS.len() + JOB_IDS.len() {
        names[RANKS.len() + index] = JOB_IDS[index - RANKS.len()];
        index += 1;
    }
    names
};

/// The variables that [`is_in_slurm_job`] needs.
pub const SLURM_JOB_VARIABLES: [&str; 3] = [SLURM_JOB, "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"];

/// The job and the rank that a process's environment gives it.
#[derive(Default)]
pub struct JobRank {
    pub job: Option<String>,
    /// Also set in a job with a single rank.
    pub rank: Option<Rank>,
}

impl JobRank {
    /// `values` are those of [`RANK_VARIABLES`].
    pub fn from_variables(values: &[Option<String>; RANK_VARIABLES.len()]) -> Self {
        let value =
            |name| values[RANK_VARIABLES.iter().position(|&known| known == name)?].as_deref();
        let job = JOB_IDS.into_iter().filter_map(value).find(|id| !NO_JOB_ID.contains(id));
        let job = job.map(|id| text::cut(id.into(), MAX_JOB_ID_BYTES));
        let rank = RANKS.into_iter().find_map(|(launcher, number, size)| {
            let number = value(number)?.parse().ok()?;
            let world_size = value(size)?.parse().ok()?;
            let is_torchrun = launcher == Launcher::Other && value(TORCHRUN_ID).is_some();
            let launcher = if is_torchrun { Launcher::Torchrun } else { launcher }.into();
            let job = job.clone().unwrap_or_default();
            // torchrun is often started by a separate step on each node.
            let is_slurm_task = !is_torchrun && value(SLURM_TASKS) == value(size);
            let step = value(SLURM_STEP).filter(|_| is_slurm_task);
            let step = step.and_then(|step| step.parse().ok());
            (number < world_size).then_some(Rank { number, world_size, job, launcher, step })
        });
        Self { job, rank }
    }

    pub fn rank_among_several(self) -> Option<Rank> {
        self.rank.filter(|rank| rank.world_size > 1)
    }
}

/// Whether no variable that the process sets later could override this rank.
pub fn is_final(rank: &Rank) -> bool {
    rank.launcher() == Launcher::Torchrun
}

/// Whether a process with the rank `outer` only starts the real ranks, of which `inner` is one.
/// torchrun does so when it runs as a Slurm task.
pub fn only_starts(outer: &Rank, inner: &Rank) -> bool {
    // A script that copies Slurm's rank into `RANK` starts no others.
    let is_new_world =
        inner.launcher() == Launcher::Torchrun || inner.world_size != outer.world_size;
    inner.launcher() > outer.launcher()
        && is_new_world
        && (inner.job == outer.job || outer.job.is_empty())
}

/// Whether this script or module is a launcher that takes `-m MODULE`.
pub fn runs_module(program: &str) -> bool {
    MODULE_RUNNERS.contains(&text::file_name(program))
}

/// `values` are those of [`SLURM_JOB_VARIABLES`]. `id` is as `squeue` shows it: `81`, or `81_3`.
pub fn is_in_slurm_job(values: [Option<String>; 3], id: &str) -> bool {
    let [job, array, task] = values;
    let in_array = array.zip(task).map(|(array, task)| format!("{array}_{task}"));
    [job, in_array].iter().flatten().any(|own| own == id)
}

/// The job id in the title of the daemon that starts a step's tasks, `slurmstepd: [81.0]`.
pub fn slurm_job_in_title(title: &str) -> Option<&str> {
    // Debian's executable has a suffix.
    let (_, step) = title.strip_prefix("slurmstepd")?.split_once(": [")?;
    Some(step.split_once('.')?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank_from(environment: &str) -> Option<Rank> {
        let value = |name: &str| {
            environment.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
        };
        JobRank::from_variables(&RANK_VARIABLES.map(|name| value(name).map(String::from))).rank
    }

    const SLURM_TASK: &str =
        "SLURM_JOB_ID=81 SLURM_STEP_ID=3 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";

    #[test]
    fn the_innermost_launcher_gives_the_rank_and_the_outermost_the_job() {
        let task = rank_from(SLURM_TASK).unwrap();
        assert_eq!((task.number, task.launcher(), task.step), (1, Launcher::Slurm, Some(3)));
        let worker = format!("{SLURM_TASK} RANK=5 WORLD_SIZE=8 TORCHELASTIC_RUN_ID=run");
        let worker = rank_from(&worker).unwrap();
        assert_eq!((worker.number, worker.launcher(), worker.step), (5, Launcher::Torchrun, None));
        assert_eq!(worker.job, "81");
        assert!(only_starts(&task, &worker) && !only_starts(&worker, &task));

        let mpi = "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 OMPI_MCA_ess_base_jobid=7";
        assert_eq!(rank_from(mpi).unwrap().job, "7");
    }

    #[test]
    fn a_script_that_copies_its_rank_is_not_a_launcher() {
        let copied = rank_from(&format!("{SLURM_TASK} RANK=1 WORLD_SIZE=2")).unwrap();
        assert!(!only_starts(&rank_from(SLURM_TASK).unwrap(), &copied));
    }

    #[test]
    fn a_batch_script_has_no_rank() {
        assert_eq!(rank_from("SLURM_JOB_ID=81 SLURM_PROCID=0"), None);
    }
}
