//! A GPU runs well below its top clock while it has work.

use super::{Account, Finding, longest_gpu_wait};
use crate::{
    analysis::{Gpu, Share},
    recording::THROTTLE_REASONS,
    units::grouped,
};

const ADVICE: &str = "See `nvidia-smi -q -d PERFORMANCE,POWER,TEMPERATURE`, and check the cooling, \
    the power limit and the clock settings. The line shown is only where the job waits for it.";
/// The share of readings that give a reason, and the share of the clock that is lost.
const OFTEN: f64 = 0.2;
const SLOWER: f64 = 0.1;

pub struct Slowdown {
    pub reason: &'static str,
    /// The share of its readings under load that give that reason.
    share: f64,
    /// Its mean and its top clock.
    speeds: Option<(f64, u32)>,
    /// The share of the clock that is lost.
    pub lost: Option<f64>,
}

impl Slowdown {
    pub fn of(gpu: &Gpu) -> Option<Self> {
        let clocks = &gpu.condition.while_busy;
        let shares = clocks.throttled.iter().zip(THROTTLE_REASONS);
        let reasons = shares.filter_map(|(share, (_, reason))| Some((share.get()?, reason)));
        let (share, reason) =
            reasons.filter(|it| it.0 >= OFTEN).max_by(|a, b| a.0.total_cmp(&b.0))?;
        let speeds = clocks.megahertz.get().zip(gpu.device.top_megahertz.filter(|&top| top > 0));
        let lost = speeds.map(|(mean, top)| 1.0 - mean / f64::from(top));
        lost.is_none_or(|lost| lost >= SLOWER).then_some(Self { reason, share, speeds, lost })
    }
}

pub fn find(account: &Account<'_>) -> Vec<Finding> {
    let finding = |gpu: &&Gpu| {
        let Slowdown { reason, share, speeds, lost } = Slowdown::of(gpu)?;
        let busy = account.profile.tower(gpu).0.time_of(Share::is_jobs);
        if !account.is_at_least(busy, 10) {
            return None;
        }
        let number = gpu.device.number();
        let clock = speeds.map(|(mean, top)| {
            format!("Its clock averaged {} of {} MHz.", grouped(mean as u64), grouped(top.into()))
        });
        let finding =
            Finding::new("throttled", format!("GPU {number} is throttled by {reason}"), ADVICE)
                .at(longest_gpu_wait(account))
                .saying([format!(
                    "NVML gave that reason in {:.0}% of its readings under load.",
                    share * 100.0
                )])
                .saying(clock)
                .with("gpu", number)
                .with("reason", reason);
        Some(Finding {
            stake: lost.map(|lost| (busy as f64 * lost) as u64),
            is_estimated: true,
            ..finding
        })
    };
    account.gpus.iter().filter_map(finding).collect()
}
