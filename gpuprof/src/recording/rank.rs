//! A process's place in a distributed job. A tag here is part of the format.

use prost::{Enumeration, Message};

/// Whose variables gave a rank. Each can be started by the ones before it, and then overrules them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
pub enum Launcher {
    Slurm = 0,
    OpenMpi = 1,
    /// Anything else that sets `RANK` and `WORLD_SIZE`, such as the script itself.
    Other = 2,
    Torchrun = 3,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Rank {
    #[prost(uint32, tag = "1")]
    pub number: u32,
    /// How many the job has, or zero if that is unknown.
    #[prost(uint32, tag = "2")]
    pub world_size: u32,
    /// The scheduler's or the launcher's id for the job. It may be empty.
    #[prost(string, tag = "3")]
    pub job: String,
    #[prost(enumeration = "Launcher", tag = "4")]
    pub launcher: i32,
    /// Slurm's number for the step, if the ranks are its tasks.
    #[prost(uint32, optional, tag = "5")]
    pub step: Option<u32>,
}

impl Rank {
    /// What the ranks that work together have in common.
    pub fn run(&self) -> (String, Option<u32>, u32) {
        (self.job.clone(), self.step, self.world_size)
    }
}
