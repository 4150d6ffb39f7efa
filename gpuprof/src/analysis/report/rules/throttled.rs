//! A GPU runs below its clock while it has work, and not just because it uses all its power.

use super::{Finding, IdleBreakdown, longest_gpu_wait};
use crate::{
    analysis::{Gpu, Share},
    recording::{PowerLimit, THROTTLE_REASONS},
    units::grouped,
};

const ADVICE: &str = "See `nvidia-smi -q -d PERFORMANCE,POWER,TEMPERATURE`, and check the cooling, \
    the power limit and the clock settings. The line shown is only where the job waits for it.";
/// The share of readings that give a reason, and the share of the clock that is lost.
const OFTEN: f64 = 0.2;
const SLOWER: f64 = 0.1;
/// A sound card boosts until it meets its power cap, or the limits of its board or its voltage.
const POWER_CAP: u64 = 0x4;
const BOOST_LIMITS: u64 = POWER_CAP | 0x200 | 0x400;
/// An H100 at its cap loses about a third. Beyond this, something else is wrong.
const FAR_SLOWER: f64 = 0.5;
/// Cards with no power cable, such as the T4 and the L4, are made to lose even that.
const SLOT_MILLIWATTS: u32 = 75_000;

pub struct Slowdown {
    pub reason: &'static str,
    /// The share of its readings under load that give that reason.
    share: f64,
    /// Its mean and its top clock.
    speeds: Option<(f64, u32)>,
    /// The share of the clock that is lost.
    pub lost: Option<f64>,
    /// Its power limit, if that is the reason and has been lowered.
    lowered: Option<PowerLimit>,
}

impl Slowdown {
    pub fn of(gpu: &Gpu) -> Option<Self> {
        let clocks = &gpu.condition.while_busy;
        let speeds = clocks.megahertz.get().zip(gpu.device.top_megahertz.filter(|&top| top > 0));
        let lost = speeds.map(|(mean, top)| 1.0 - mean / f64::from(top));
        let limit = gpu.device.power_limit;
        let lowered = limit.filter(|limit| limit.milliwatts < limit.default_milliwatts);
        let is_small = limit.is_some_and(|limit| limit.default_milliwatts <= SLOT_MILLIWATTS);
        let is_fault = |bits: u64| {
            bits & BOOST_LIMITS == 0
                || bits == POWER_CAP && lowered.is_some()
                || lost > Some(FAR_SLOWER) && !is_small
        };
        let shares = clocks.throttled.iter().zip(THROTTLE_REASONS);
        let (share, (bits, reason)) = shares
            .filter_map(|(share, reason)| Some((share.get()?, reason)))
            .filter(|&(share, (bits, _))| share >= OFTEN && is_fault(bits))
            .max_by(|a, b| a.0.total_cmp(&b.0))?;
        let lowered = lowered.filter(|_| bits == POWER_CAP);
        let slowdown = Self { reason, share, speeds, lost, lowered };
        lost.is_none_or(|lost| lost >= SLOWER).then_some(slowdown)
    }
}

pub fn find(account: &IdleBreakdown<'_>) -> Vec<Finding> {
    let finding = |gpu: &&Gpu| {
        let Slowdown { reason, share, speeds, lost, lowered } = Slowdown::of(gpu)?;
        let busy = account.profile.tower(gpu).0.time_of(Share::is_jobs);
        if !account.is_at_least(busy, 10) {
            return None;
        }
        let number = gpu.device.number();
        let clock = speeds.map(|(mean, top)| {
            format!("Its clock averaged {} of {} MHz.", grouped(mean as u64), grouped(top.into()))
        });
        let limit = lowered.map(|limit| {
            let [now, default] = [limit.milliwatts, limit.default_milliwatts].map(|mw| mw / 1000);
            format!("Its power limit is set to {now} W, and its default is {default} W.")
        });
        let finding =
            Finding::new("throttled", format!("GPU {number} is throttled by {reason}"), ADVICE)
                .at(longest_gpu_wait(account))
                .saying([format!(
                    "NVML gave that reason in {:.0}% of its readings under load.",
                    share * 100.0
                )])
                .saying(clock)
                .saying(limit)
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
