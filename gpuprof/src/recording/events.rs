//! What threads did over time. A tag here is part of the format.

use prost::Message;

use super::{Detail, Site};

/// Events of one site and detail that began in one [`SUM_PERIOD`](super::SUM_PERIOD).
#[derive(Clone, Debug, PartialEq)]
pub struct Sum {
    /// Their thread, stack and activity.
    pub site: Site,
    /// Their arguments and result, if they are CUDA calls.
    pub detail: Detail,
    /// When the first of them began.
    pub first: u64,
    /// When the last of them began.
    pub last: u64,
    /// How many were recorded.
    pub count: u64,
    /// Their total length.
    pub duration: u64,
    /// How many real events each recorded one stands for. 1 unless they were thinned.
    pub weight: f32,
}

impl Sum {
    /// How many there were, with those that thinning skipped.
    pub fn weighted_count(&self) -> u64 {
        (self.count as f64 * f64::from(self.weight)).round() as u64
    }

    /// Their total length, with those that thinning skipped.
    pub fn weighted_duration(&self) -> u64 {
        (self.duration as f64 * f64::from(self.weight)).round() as u64
    }
}

/// A wait longer than 1 ms.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    /// Its thread, stack and reason.
    pub site: Site,
    /// When it began.
    pub start: u64,
    /// `None` while it lasts. The thread's next `Wait` replaces such a one.
    pub end: Option<u64>,
}

/// A thread launched nothing for longer than 1 ms, and then launched again.
#[derive(Clone, PartialEq, Message)]
pub struct Pause {
    /// A [`Thread::key`](super::Thread::key).
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    /// The time of the launch before it.
    #[prost(uint64, tag = "2")]
    pub start: u64,
    /// The time of the launch after it.
    #[prost(uint64, tag = "3")]
    pub end: u64,
}
