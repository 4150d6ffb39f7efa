//! What one recording says of one rank.

use super::time_breakdown::RankTimeBreakdown;
use crate::{
    analysis::{Period, report::final_wait::FinalWait},
    recording::Rank,
};

/// Times are nanoseconds, of its main thread, or if that neither launches nor meets the other ranks,
/// of the thread that waits most.
pub struct RankRow {
    pub rank: Rank,
    /// Empty if unknown.
    pub host: String,
    pub pid: u32,
    /// The index of its file.
    pub file: usize,
    /// The part of its life that was recorded, on its host's wall clock.
    pub life: Period,
    /// Whether that is all of it.
    pub is_whole: bool,
    /// For how long its file saw ranks move in step: from their first wait to their last.
    pub in_step: u64,
    /// In collectives on the host.
    pub rank_wait: u64,
    /// With that of its backward thread. `None` where a wait cannot be told from work.
    pub gpu_wait: Option<u64>,
    /// The rest, without start-up and waits for requests.
    pub own_time: u64,
    pub launches: Option<u64>,
    pub has_collective_kernels: bool,
    pub kernel_times: Option<KernelTimes>,
    pub gpu: Option<RankGpu>,
    /// Whether a finding blames it.
    pub is_named: bool,
    /// Its row of the heat map: how much of each of its run's slices it waited for other ranks or its
    /// GPU. `None` outside its life.
    pub waiting_percents: Vec<Option<u8>>,
    /// The same on its own recording's slices, until it joins a run.
    pub(super) wait_shares: WaitShares,
    pub(in crate::analysis::report) final_wait: FinalWait,
    pub(in crate::analysis::report) own_lines: RankTimeBreakdown,
    /// Of the processes that it started, such as a data loader's workers.
    pub(in crate::analysis::report) worker_lines: RankTimeBreakdown,
}

/// The measured time of a rank's GPU operations.
#[derive(Clone, Copy, Default)]
pub struct KernelTimes {
    /// Most of this is usually waiting for other ranks.
    pub collectives: u64,
    pub others: u64,
}

#[derive(Default)]
pub(super) struct WaitShares {
    /// On the wall clock.
    pub start: u64,
    pub width: u64,
    pub shares: Vec<f32>,
}

pub struct RankGpu {
    pub number: String,
    /// The share of the time, including other processes' work.
    pub busy: Option<f64>,
    /// That share of the whole recording, which may have begun long before the rank did.
    pub busy_time: Option<u64>,
    pub is_estimated: bool,
    pub throttle: Throttle,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Throttle {
    Unknown,
    No,
    /// With the reason, and the share of its clock that it lost.
    By(&'static str, Option<f64>),
}

impl Throttle {
    pub fn is_throttled(self) -> Option<bool> {
        (self != Self::Unknown).then_some(self != Self::No)
    }

    pub fn reason(self) -> Option<&'static str> {
        match self {
            Self::By(reason, _) => Some(reason),
            _ => None,
        }
    }
}

impl RankRow {
    /// Such as `rank 3 (pid 41 on node2)`.
    pub fn name(&self) -> String {
        let host = self.known_host().map(|host| format!(" on {host}")).unwrap_or_default();
        format!("rank {} (pid {}{host})", self.rank.number, self.pid)
    }

    pub fn known_host(&self) -> Option<String> {
        Some(self.host.clone()).filter(|host| !host.is_empty())
    }

    /// From its last launch to the end of its recording.
    pub fn since_launch(&self) -> Option<u64> {
        self.final_wait.since_launch
    }

    pub fn throttle(&self) -> Throttle {
        self.gpu.as_ref().map_or(Throttle::Unknown, |gpu| gpu.throttle)
    }
}

impl WaitShares {
    /// The percentage of `period`, on the wall clock, that was spent waiting.
    pub fn percent_in(&self, period: Period) -> Option<u8> {
        let period = period.since(self.start);
        let shares = self.shares.iter().zip(0u64..).skip((period.start / self.width) as usize);
        let overlaps = shares.map(|(share, index)| {
            let start = index * self.width;
            (share, Period { start, end: start.saturating_add(self.width) }.clip(period).length())
        });
        let overlaps = overlaps.take_while(|&(_, length)| length > 0);
        let waited: f32 = overlaps.map(|(share, length)| share * length as f32).sum();
        (period.length() > 0)
            .then(|| (100.0 * waited / period.length() as f32).round().min(100.0) as u8)
    }
}
