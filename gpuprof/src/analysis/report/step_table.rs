//! How long each process's steps take, and in which phases.

use crate::{
    analysis::{ProcessSteps, Profile, StepSource, collectives::is_in_collective},
    frameworks::{backward::is_autograd_thread, steps::Phase},
    recording::{Activity, Origin, Process, Thread},
};

/// Times are nanoseconds.
pub struct StepRow {
    pub process: Process,
    pub source: StepSource,
    pub count: u64,
    pub median: u64,
    pub p99: u64,
    pub mean: u64,
    /// The mean time of a step in each of [`Phase::ALL`], on the thread that makes the steps.
    pub phases: [u64; 6],
    /// The part of those in which it, or its backward pass, waited for the GPU.
    pub gpu_wait: u64,
}

pub fn rows(profile: &Profile) -> Vec<StepRow> {
    let all = profile.steps.by_process(&profile.names).into_iter();
    all.filter_map(|steps| row(profile, steps)).collect()
}

fn row(profile: &Profile, steps: ProcessSteps<'_>) -> Option<StepRow> {
    let ProcessSteps { source, clock, .. } = steps;
    let mut phases = [0u64; 6];
    let mut gpu_wait = 0u64;
    for (site, &time) in &clock.states {
        let phase =
            if is_in_collective(site) { Phase::Communication } else { Phase::of(&site.stack) };
        phases[phase as usize] = phases[phase as usize].saturating_add(time);
        if site.activity == Activity::WaitingForGpu {
            gpu_wait = gpu_wait.saturating_add(time);
        }
    }
    let known = phases[..Phase::Other as usize].iter().copied().fold(0, u64::saturating_add);
    let rest = clock.total_time.saturating_sub(known);
    // Without Python frames, a trace shows the backward pass only on autograd's threads.
    let unseen = match profile.origin() {
        Origin::Trace => autograd_time(profile, steps, Activity::is_state),
        _ => 0,
    };
    let unseen = unseen.saturating_sub(phases[Phase::Backward as usize]);
    phases[Phase::Backward as usize] += unseen.min(rest);
    phases[Phase::Other as usize] = rest.saturating_sub(unseen);
    // The caller of the backward pass sleeps while autograd's thread waits for the GPU.
    let in_backward = autograd_time(profile, steps, |activity| activity == Activity::WaitingForGpu);
    let in_backward = in_backward.min(phases[Phase::Backward as usize]);
    let gpu_wait = gpu_wait.saturating_add(in_backward).min(clock.total_time);
    Some(StepRow {
        process: profile.names.processes.get(&steps.process)?.clone(),
        source,
        count: clock.count,
        median: clock.median(),
        p99: clock.quantile(0.99),
        mean: clock.total_time / clock.timed,
        phases: phases.map(|time| time / clock.timed),
        gpu_wait: gpu_wait / clock.timed,
    })
}

/// The time of the autograd thread that has the most in these states, in the timed steps.
fn autograd_time(
    profile: &Profile,
    steps: ProcessSteps<'_>,
    is_wanted: fn(Activity) -> bool,
) -> u64 {
    let is_autograd =
        |thread: &&Thread| thread.process == steps.process && is_autograd_thread(&thread.name);
    let times = profile.names.threads.values().filter(is_autograd).map(|thread| {
        let own = profile.by_site.iter().filter(|((site, _), _)| site.thread == thread.key);
        let states = own.filter(|((site, _), _)| is_wanted(site.activity));
        states.map(|(_, tally)| tally.total.duration).fold(0, u64::saturating_add)
    });
    (times.max().unwrap_or(0) / steps.clock.count).saturating_mul(steps.clock.timed)
}
