//! The GPU finishes each kernel before the host has launched the next.

use super::{Finding, Hotspot, IdleBreakdown, WORTH_SAYING};
use crate::{
    recording::Activity,
    units::{grouped, time},
};

const ADVICE: &str = "Launch fewer and larger kernels: a larger batch, fused operations \
    (torch.compile), or a CUDA graph.";
const FEWEST_LAUNCHES: u64 = 20;

pub fn find(account: &IdleBreakdown<'_>) -> Vec<Finding> {
    let profile = account.profile;
    let stake = account.idleness.between_launches;
    let launches = account.launches;
    if launches < FEWEST_LAUNCHES
        || !account.is_at_least(stake, WORTH_SAYING)
        || account.is_stalled_by_syncs()
    {
        return Vec::new();
    }
    let each = |total: u64| time(total.saturating_mul(account.gpus.len() as u64) / launches);
    let mut evidence = format!(
        "{} launches, {} a second",
        grouped(launches),
        grouped(account.per_second(launches))
    );
    if let Some(load) = account.load.as_ref().filter(|load| !load.is_estimated) {
        evidence += &format!(
            ". For each, the GPU worked {} and then idled {}",
            each(load.busy),
            each(stake)
        );
    } else {
        evidence += ", and yet the GPU idles between them";
    }
    let calls = profile.calls().filter(|calls| calls.site.activity == Activity::Launch);
    let measured = || profile.operations().map(|(_, work, total)| (&work.site.stack, total.count));
    let spot =
        Hotspot::focus(calls.map(|it| (&it.site.stack, it.total.count)), account.ownership())
            .or_else(|| Hotspot::focus(measured(), account.ownership()));
    let finding = Finding::new("launch-bound", "Kernels are shorter than their launches", ADVICE)
        .costing(stake, account.is_estimated())
        .at(spot)
        .saying([evidence + "."])
        .with("launches", launches);
    vec![finding]
}
