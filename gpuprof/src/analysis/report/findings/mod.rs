//! The findings, one file for each kind.
//!
//! # Adding a finding
//!
//! 1. Write `my_finding.rs` here, and declare its module. `launch_bound.rs` is a short one to copy.
//!    It holds:
//!    - a struct of figures, whose fields become `figures` in `report --json`;
//!    - its thresholds, as constants whose comments give their reasons;
//!    - an `impl Rule` that detects it, and writes its title, evidence and advice. [`Rule`] also
//!      says how to compare ranks, and how two findings merge.
//! 2. Add one line to the `rules!` list below.
//! 3. Add its name to `findings[].kind` in `docs/report.schema.json`, and its figures to `$defs`.
//! 4. Add a row to the table of findings in `docs/reference.md`.
//!
//! The text, the JSON, the page and `top` need no change. `report/tests` shows how to test a rule on
//! a few records, with no root and no GPU.
//!
//! A threshold in percent is of the job's working time, which leaves out start-up, exit and waits
//! for requests. Findings can overlap, so their times do not add up.

mod allocation_churn;
mod fragmentation;
mod frequent_sync;
mod gil_contention;
mod gpu_starved;
mod hang;
mod launch_bound;
mod long_wait;
mod memory_growth;
mod out_of_memory;
mod pageable_copy;
mod repeated_copy;
mod rule;
mod shared_gpu;
mod slow_step;
mod stall;
mod straggler;
mod stray_context;
mod stuck;
mod throttled;

use std::cmp::Reverse;

pub use out_of_memory::ended_process;
pub use rule::Evidence;
use rule::Rule;
use serde_derive::Serialize;

use super::{
    final_wait::{FinalWait, FinalWaits},
    idle_breakdown::IdleBreakdown,
    ranks::{Run, RunFinding},
};
use crate::units::counted;

/// Makes [`Figures`], and the functions that call each [`Rule`].
macro_rules! rules {
    ($($module:ident::$kind:ident,)*) => {
        /// A finding's figures. The variant is its kind.
        #[derive(Serialize)]
        #[serde(untagged)]
        #[non_exhaustive]
        pub enum Figures {
            $(
                #[doc = concat!("The figures of a `", stringify!($kind), "` finding.")]
                $kind($module::$kind),
            )*
        }

        impl Figures {
            fn kind(&self) -> &'static str {
                match self {
                    $(Self::$kind(_) => $module::$kind::KIND,)*
                }
            }

            fn rank_label(&self) -> &'static str {
                match self {
                    $(Self::$kind(_) => $module::$kind::RANK_LABEL,)*
                }
            }

            fn pid(&self) -> Option<u32> {
                match self {
                    $(Self::$kind(figures) => figures.pid(),)*
                }
            }

            fn merges_with(&self, other: &Self) -> bool {
                match (self, other) {
                    $((Self::$kind(own), Self::$kind(other)) => own.merges_with(other),)*
                    _ => false,
                }
            }
        }

        #[cfg(test)]
        pub const KINDS: &[&str] = &[$($module::$kind::KIND),*];

        fn detect_all(breakdown: &IdleBreakdown<'_>, waits: &[FinalWait]) -> Vec<Finding> {
            let mut all = Vec::new();
            $(
                let found = $module::$kind::detect(breakdown);
                all.extend(found.into_iter().map(|finding| finding.map(Figures::$kind)));
            )*
            $(
                let found = $module::$kind::detect_at_end(waits);
                all.extend(found.map(|finding| finding.map(Figures::$kind)));
            )*
            all
        }

        fn first_among_ranks(run: &Run) -> Option<(Finding, Vec<usize>)> {
            $(
                if let Some((finding, blamed)) = $module::$kind::compare_ranks(run) {
                    return Some((finding.map(Figures::$kind), blamed));
                }
            )*
            None
        }
    };
}

// The order breaks ties in severity. A run of ranks gets only the first finding that it raises.
rules! {
    allocation_churn::AllocationChurn,
    frequent_sync::FrequentSync,
    gil_contention::GilContention,
    gpu_starved::GpuStarved,
    hang::Hang,
    launch_bound::LaunchBound,
    long_wait::LongWait,
    memory_growth::MemoryGrowth,
    out_of_memory::OutOfMemory,
    fragmentation::Fragmentation,
    pageable_copy::PageableCopy,
    repeated_copy::RepeatedCopy,
    shared_gpu::SharedGpu,
    slow_step::SlowStep,
    stall::Stall,
    straggler::Straggler,
    stray_context::StrayContext,
    throttled::Throttled,
}

/// A finding of any kind.
pub type Finding = rule::Finding<Figures>;

impl Finding {
    /// The name of its kind, such as `frequent-sync`.
    pub fn kind(&self) -> &'static str {
        self.figures.kind()
    }

    /// Whether it says that the job is still in one long wait, hung or not, as the recording ends.
    pub fn is_final_wait(&self) -> bool {
        matches!(self.figures, Figures::Hang(_) | Figures::LongWait(_))
    }
}

/// The findings of one recording. Its ranks are compared later, with those of other files.
pub fn detect(breakdown: &IdleBreakdown<'_>, has_ranks: bool) -> Vec<Finding> {
    let profile = breakdown.profile;
    let waits = if has_ranks { Vec::new() } else { FinalWaits::new(breakdown).of_job() };
    let mut findings = detect_all(breakdown, &waits);
    for finding in &mut findings {
        let process = finding.figures.pid().and_then(|pid| profile.names.with_pid(pid));
        finding.rank = process.and_then(|process| Some(process.rank.as_ref()?.number));
        finding.host = profile.shows_host().then(|| profile.host().into());
    }
    findings
}

/// The finding of one run, if any. It is noted in `run`, with the ranks that it blames.
pub fn compare_ranks(run: &mut Run) -> Option<Finding> {
    let (finding, blamed) = first_among_ranks(run)?;
    run.finding = Some(RunFinding { kind: finding.kind(), label: finding.figures.rank_label() });
    blamed.into_iter().for_each(|index| run.ranks[index].is_named = true);
    Some(finding)
}

/// Merges the findings of all files and runs. Fatal ones come first, then what fills the memory,
/// and then the rest by their stakes.
pub fn merge(mut findings: Vec<Finding>) -> Vec<Finding> {
    // A hang leaves the GPU idle too, but that is not a second fault.
    if findings.iter().any(Finding::is_final_wait) {
        findings.retain(|finding| !matches!(finding.figures, Figures::GpuStarved(_)));
    }
    // What filled the memory goes with running out of it.
    let has_run_out = findings
        .iter()
        .any(|finding| matches!(finding.figures, Figures::OutOfMemory(_)) && finding.is_fatal);
    let fills_memory = |finding: &Finding| match &finding.figures {
        Figures::MemoryGrowth(growth) => has_run_out || growth.is_urgent(),
        Figures::Fragmentation(_) => has_run_out,
        _ => false,
    };
    findings
        .sort_by_key(|finding| Reverse((finding.is_fatal, fills_memory(finding), finding.stake)));
    let mut merged: Vec<(Finding, u64)> = Vec::new();
    for finding in findings {
        match merged.iter_mut().find(|(kept, _)| is_same_fault(kept, &finding)) {
            Some((kept, duplicates)) => {
                let names_process = kept.rank.is_some() || kept.figures.pid().is_some();
                kept.host.take_if(|host| !names_process && Some(&*host) != finding.host.as_ref());
                *duplicates += 1;
            }
            None => merged.push((finding, 0)),
        }
    }
    let with_count = |(finding, duplicates): (Finding, u64)| {
        let others =
            counted(duplicates, "other process or recording", "other processes or recordings");
        finding.with_evidence((duplicates > 0).then(|| format!("Also found in {others}.")))
    };
    merged.into_iter().map(with_count).collect()
}

fn is_same_fault(first: &Finding, second: &Finding) -> bool {
    let lines =
        [first, second].map(|finding| finding.hotspot.as_ref().map(|hotspot| &hotspot.line));
    first.figures.merges_with(&second.figures) && lines[0] == lines[1]
}
