//! Keeps what gpuprof costs each thread of the job within a share of its time.

mod account;
mod extrapolation;
mod kind;
mod plan;
mod windows;

use account::Claim;
pub use account::ThreadOverhead;
pub use kind::{Class, Done, KEY_OF_SWITCHES, SampleToken};
use windows::Windows;

use super::{
    bpf::{Bpf, ProbeOverhead},
    job::Job,
};
use crate::{
    native::Task,
    recording::{Cost, MILLISECOND, SECOND},
};

const REVIEW_PERIOD: u64 = 100 * MILLISECOND;
/// Windows cost the exact count of launches, so a burst of this length is not worth them.
const PATIENCE: u64 = 800 * MILLISECOND;
/// Nor is a slight overrun, which may only be a slow spell of the machine.
const LEEWAY: f64 = 1.25;
/// A thread that has been away this long, unannounced, may never come back to say where.
const LONG_ABSENCE: u64 = 20 * MILLISECOND;

#[derive(Default)]
pub struct Budget {
    /// A share of each thread's time. `None` for no limit.
    pub limit: Option<f64>,
    next_review: u64,
    next_timing: u64,
    /// When the traps of launches were last within the limit.
    last_affordable: u64,
    windows: Option<Windows>,
}

impl Budget {
    /// When a window opens or closes next.
    pub fn next_edge(&self) -> Option<u64> {
        self.windows.map(|windows| windows.next_edge)
    }
}

impl Job {
    /// Call whenever the events up to `now` have been handled.
    pub fn keep_to_budget(&mut self, now: u64) {
        let (Some(limit), Some(bpf)) = (self.budget.limit, &self.bpf) else { return };
        if !self.is_capturing() {
            // We know of one only once the call that begins it has returned.
            bpf.meters.end_captures(self.clock.monotonic_at(now.saturating_sub(REVIEW_PERIOD)));
        }
        if now < self.budget.next_review {
            return;
        }
        self.budget.next_review = now + REVIEW_PERIOD;

        // CUPTI's records are tied to stacks call by call.
        let spares_calls = self.kernel_times.is_some();
        let mut absent = Vec::new();
        let mut load = 0.0f64;
        for (&pid, process) in &mut self.processes {
            let has_engine = process.has_engine();
            let gil = process.runtime.as_ref().map(|runtime| &runtime.globals);
            for (&tid, thread) in &mut process.threads {
                let known_until = thread.known_until(now);
                let timeline = &mut thread.timeline;
                timeline.extrapolate(known_until, &mut self.sink);
                let claim = Claim {
                    meters: &bpf.meters,
                    tid,
                    clock: self.clock,
                    spares_calls,
                    gil,
                    has_engine,
                };
                timeline.account.review(now, limit, claim, &mut self.sink);
                load = load.max(timeline.account.launch_traps());
                let since = timeline.unannounced_absence().filter(|it| it + LONG_ABSENCE < now);
                let since = since.filter(|_| !thread.drops.has_unplaced());
                absent.extend(since.map(|since| (Task { pid, tid }, since)));
            }
        }
        if load <= limit * LEEWAY || self.budget.windows.is_some() {
            self.budget.last_affordable = now;
        } else if now > self.budget.last_affordable + PATIENCE && bpf.has_windows() && !spares_calls
        {
            self.start_windows(load);
        }
        // Their price wanders, and the more they matter, the less will one timing do.
        if load > limit / 4.0 && now >= self.budget.next_timing {
            self.budget.next_timing = now + SECOND / 2;
            self.bpf.iter_mut().for_each(Bpf::time_traps);
        }
        for (task, since) in absent {
            self.take_up_if_asleep(task, since);
            self.timeline(task, now).0.forget_cpu_clock_if_away();
        }
    }

    pub(super) fn probe_overhead(&self) -> ProbeOverhead {
        self.bpf.as_ref().map(|bpf| bpf.probe_overhead).unwrap_or_default()
    }

    /// What the probes have cost up to `now`. `None` if there are none.
    pub fn cost(&self, now: u64) -> Option<Cost> {
        self.bpf.as_ref()?;
        let threads = self.processes.values().flat_map(|process| process.threads.values());
        let shares = threads.map(|thread| thread.timeline.cost_share(now));
        Some(Cost {
            budget: self.budget.limit.map(|limit| limit as f32),
            thread_share: shares.fold(self.sink.cost.thread_share, f32::max),
            ..self.sink.cost
        })
    }
}
