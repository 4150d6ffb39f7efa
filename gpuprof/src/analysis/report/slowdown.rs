//! Whether a GPU runs below its clock while it has work, and not just because it uses all its power.
//! The `throttled` finding and the table of ranks both go by this.

use crate::{
    analysis::Gpu,
    recording::{PowerLimit, THROTTLE_REASONS},
};

/// The share of NVML's readings under load that must give one reason.
const MIN_READINGS: f64 = 0.2;
/// How far the mean clock must be under the top clock.
const MIN_CLOCK_LOSS: f64 = 0.1;
/// A healthy card boosts until it meets its power cap, or the limits of its board or its voltage.
/// These reasons are a fault only if the cap has been lowered, or beyond [`MAX_NORMAL_LOSS`].
const POWER_CAP: u64 = 0x4;
const BOOST_LIMITS: u64 = POWER_CAP | 0x200 | 0x400;
/// An H100 at its cap loses about a third of its clock. Beyond this, something else is wrong.
const MAX_NORMAL_LOSS: f64 = 0.5;
/// Cards with no power cable, such as the T4 and the L4, are designed to lose even more.
const SLOT_MILLIWATTS: u32 = 75_000;

pub struct Slowdown {
    pub reason: &'static str,
    /// The share of its readings under load that give that reason.
    pub share: f64,
    /// Its mean and its top clock.
    pub speeds: Option<(f64, u32)>,
    /// The share of the clock that is lost.
    pub lost: Option<f64>,
    /// Its power limit, if that is the reason and has been lowered.
    pub lowered: Option<PowerLimit>,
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
                || lost > Some(MAX_NORMAL_LOSS) && !is_small
        };
        let shares = clocks.throttled.iter().zip(THROTTLE_REASONS);
        let (share, (bits, reason)) = shares
            .filter_map(|(share, reason)| Some((share.get()?, reason)))
            .filter(|&(share, (bits, _))| share >= MIN_READINGS && is_fault(bits))
            .max_by(|(first, _), (second, _)| first.total_cmp(second))?;
        let lowered = lowered.filter(|_| bits == POWER_CAP);
        let slowdown = Self { reason, share, speeds, lost, lowered };
        lost.is_none_or(|lost| lost >= MIN_CLOCK_LOSS).then_some(slowdown)
    }
}
