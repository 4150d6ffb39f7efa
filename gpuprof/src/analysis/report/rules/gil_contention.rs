//! A thread that the job depends on waits for the GIL, which others hold.

use rustc_hash::FxHashMap;

use super::{Finding, Hotspot, IdleBreakdown, WORTH_SAYING};
use crate::{
    analysis::report::Evidence,
    recording::Activity,
    units::{seconds, time},
};

const ADVICE: &str = "Move this work to another process, or into code that releases the GIL. \
    A shorter sys.setswitchinterval() softens it.";

pub fn find(account: &IdleBreakdown<'_>) -> Vec<Finding> {
    let profile = account.profile;
    let has_gpu = account.launches > 0;
    let waits =
        profile.by_site.iter().filter(|((site, _), _)| site.activity == Activity::WaitingForGil);
    let mut threads = FxHashMap::<u32, u64>::default();
    for ((site, _), tally) in
        waits.clone().filter(|((site, _), _)| !has_gpu || account.feeders.contains(&site.thread))
    {
        let total = threads.entry(site.thread).or_default();
        *total = total.saturating_add(tally.total.duration);
    }
    let Some((victim, waited)) = threads.into_iter().max_by_key(|&(thread, time)| (time, thread))
    else {
        return Vec::new();
    };
    // It costs nothing while the GPU has work queued.
    let is_by_idleness = has_gpu && account.load.is_some();
    let stake = if is_by_idleness { account.idleness.gil } else { waited };
    let Some((process, thread)) =
        profile.names.owner(victim).filter(|_| account.is_at_least(stake, WORTH_SAYING))
    else {
        return Vec::new();
    };

    let is_rival = |key| {
        key != victim && profile.names.threads.get(&key).is_some_and(|it| it.process == process.key)
    };
    let rivals = profile
        .by_site
        .iter()
        .filter(|((site, _), _)| site.activity == Activity::Running && is_rival(site.thread));
    // Native code may have let go of the GIL, but the interpreter cannot have.
    let holders = rivals
        .map(|((site, _), tally)| (&site.stack, tally.cpu.python.max(tally.total.duration / 8)));
    let own_waits = waits.filter(|((site, _), _)| site.thread == victim);
    let waiter = Hotspot::focus(
        own_waits.map(|((site, _), tally)| (&site.stack, tally.total.duration)),
        account.ownership(),
    );
    let holder = Hotspot::focus(holders, account.ownership());

    let who = format!("{} (tid {})", thread.shown_name(process), thread.tid);
    let at = if waiter.is_some() { " at" } else { "." };
    let finding = Finding::new("gil-contention", "Threads fight over the GIL", ADVICE)
        .costing(stake, is_by_idleness && account.is_estimated())
        .saying(holder.is_some().then(|| "Other threads ran this line most.".into()))
        .at(holder.or(waiter.clone()))
        .showing([Evidence::at(format!("{who} waited {} for the GIL{at}", time(waited)), waiter)])
        .with("tid", thread.tid)
        .with("wait_seconds", seconds(waited));
    vec![finding]
}
