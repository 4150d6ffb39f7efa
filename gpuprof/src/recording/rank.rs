//! A process's place in a distributed job. A tag here is part of the format.

use prost::{Enumeration, Message};

/// Whose variables gave a rank. Each can be started by the ones before it, and then overrules them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
pub enum Launcher {
    /// Slurm's `srun`.
    Slurm = 0,
    /// Open MPI's `mpirun`.
    OpenMpi = 1,
    /// Anything else that sets `RANK` and `WORLD_SIZE`, such as the script itself.
    Other = 2,
    /// PyTorch's `torchrun`.
    Torchrun = 3,
}

/// A process's place in a distributed job.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Rank {
    /// The global rank, counting from 0.
    #[prost(uint32, tag = "1")]
    pub number: u32,
    /// How many the job has, or zero if that is unknown.
    #[prost(uint32, tag = "2")]
    pub world_size: u32,
    /// The scheduler's or the launcher's id for the job. It may be empty.
    #[prost(string, tag = "3")]
    pub job: String,
    /// A [`Launcher`].
    #[prost(enumeration = "Launcher", tag = "4")]
    pub launcher: i32,
    /// Slurm's number for the step, if the ranks are its tasks.
    #[prost(uint32, optional, tag = "5")]
    pub step: Option<u32>,
}

impl Rank {
    /// What the ranks that work together have in common.
    pub(crate) fn run(&self) -> (String, Option<u32>, u32) {
        (self.job.clone(), self.step, self.world_size)
    }
}
