//! The job's main bottleneck, as a kind and a sentence or two.

mod decide;
mod kind;

use decide::{decide, describe_long_wait};
pub use kind::VerdictKind;
use rustc_hash::FxHashMap;

use super::{
    findings::{Figures, Finding},
    gpu_load::GpuLoad,
    idle_breakdown::IdleBreakdown,
};

/// The main bottleneck, and the figures behind it.
pub struct Verdict {
    kind: VerdictKind,
    /// Why, in a sentence or two.
    pub text: String,
    /// Whether it rests on NVML's readings.
    pub is_estimated: bool,
    /// Of the whole recording, for the average GPU, including other processes' work.
    pub busy_percent: Option<f64>,
    /// The same of the working time.
    pub working_busy_percent: Option<f64>,
    /// In nanoseconds, without start-up, exit and waits for requests.
    pub working_time: u64,
}

impl Verdict {
    /// What holds the job back most.
    pub fn kind(&self) -> VerdictKind {
        self.kind
    }

    /// The same in words.
    pub fn title(&self) -> &'static str {
        self.kind.title()
    }

    pub(super) fn new(breakdown: &IdleBreakdown<'_>, findings: &[Finding]) -> Self {
        let (kind, text) = decide(breakdown, findings);
        let busy = breakdown.load.as_ref().map(GpuLoad::busy_for_anyone);
        let share_of = |whole: u64| busy.map(|busy| busy as f64 * 100.0 / whole as f64);
        Self {
            kind,
            text,
            is_estimated: breakdown.is_estimated()
                && kind.rests_on_load()
                && kind != VerdictKind::Unknown,
            busy_percent: share_of(breakdown.profile.duration().max(1)),
            working_busy_percent: share_of(breakdown.working_time()).map(|share| share.min(100.0)),
            working_time: breakdown.working_time(),
        }
    }

    /// Of several recordings, each with its duration: the verdict on most of the time, unless one
    /// has failed or hung. There must be one.
    pub(super) fn prevailing(mut all: Vec<(Self, u64)>) -> Self {
        let mut kinds = FxHashMap::<_, (usize, u64)>::default();
        for (verdict, duration) in &all {
            let (count, total) = kinds.entry(verdict.kind()).or_default();
            *count += 1;
            *total = total.saturating_add(*duration);
        }
        // A rank that has run out of memory is why the others hang.
        let priority = |kind| {
            let is_informative = !matches!(kind, VerdictKind::NoGpu | VerdictKind::Unknown);
            (
                kind == VerdictKind::OutOfMemory,
                kind == VerdictKind::Hung,
                is_informative,
                kinds[&kind].1,
            )
        };
        let files = all.len();
        let first =
            (0..files).rev().max_by_key(|&index| priority(all[index].0.kind())).unwrap_or(0);
        let (mut verdict, _) = all.swap_remove(first);
        if files > 1 {
            let (count, _) = kinds[&verdict.kind()];
            let number = first + 1;
            verdict.text += &format!(
                " This describes file {number}; {count} of {files} files have this verdict."
            );
        }
        verdict
    }

    /// Corrects it by the findings that come from comparing ranks.
    pub(super) fn given(self, among_ranks: &[Finding]) -> Self {
        let worst = among_ranks.iter().max_by_key(|finding| (finding.is_fatal, finding.stake));
        let Some(worst) = worst else { return self };
        let (kind, text) = match (self.kind(), &worst.figures) {
            (VerdictKind::OutOfMemory, _) | (VerdictKind::Hung, Figures::LongWait(_)) => {
                return self;
            }
            (_, Figures::Hang(_)) => {
                let odd = worst.rank.map(|rank| format!(" Look at rank {rank}."));
                (VerdictKind::Hung, format!("{}.{}", worst.title, odd.unwrap_or_default()))
            }
            (_, Figures::LongWait(_)) => (VerdictKind::Unknown, describe_long_wait(worst)),
            _ => return Self { text: format!("{}. {}", worst.title, self.text), ..self },
        };
        Self { kind, text, is_estimated: false, ..self }
    }
}
