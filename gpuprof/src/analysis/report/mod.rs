//! What a recording means: a verdict, findings, and tables. `docs/report.md` has the rules in words.

mod account;
mod advice;
mod cause;
mod finding;
mod hardware;
mod helpers;
mod listeners;
mod loaders;
mod ranks;
mod rules;
mod set_up;
mod spot;
mod stalls;
mod standing;
mod syncs;
mod table;
mod verdict;

use account::IdleBreakdown;
pub use finding::{Evidence, Finding};
use hardware::Kernels;
pub use hardware::{DeviceRow, KernelRow};
pub use ranks::{RankRow, Run, Throttle};
pub use spot::Hotspot;
use table::Lines;
pub use table::{Costs, LineRow};
pub use verdict::Verdict;

use super::{Basis, Profile};

pub struct Report {
    pub verdict: Verdict,
    /// The gravest first.
    pub findings: Vec<Finding>,
    /// The hottest first.
    pub lines: Vec<LineRow>,
    /// What the GPU time of lines is. Estimated if any of it is.
    pub basis: Option<Basis>,
    /// Whether counts of calls by line and kernel are estimates.
    pub is_thinned: bool,
    pub kernels: Vec<KernelRow>,
    pub devices: Vec<DeviceRow>,
    /// Those of distributed jobs.
    pub runs: Vec<Run>,
    /// Whether a file is left out of those, as several of its processes worked under one rank.
    pub has_shared_ranks: bool,
}

/// What a report needs of some profiles. It is far smaller than they are, and borrows nothing.
#[derive(Default)]
pub struct Digest {
    /// One for each profile, with its length.
    verdicts: Vec<(Verdict, u64)>,
    findings: Vec<Finding>,
    lines: Lines,
    bases: Vec<Basis>,
    is_thinned: bool,
    kernels: Kernels,
    devices: Vec<DeviceRow>,
    ranks: Vec<RankRow>,
    has_shared_ranks: bool,
}

impl Digest {
    /// The profile must be finished, and have kept its symptoms.
    pub fn new(profile: &Profile) -> Self {
        let account = IdleBreakdown::new(profile);
        let ranks = ranks::rows(&account);
        let has_shared_ranks = ranks.is_none();
        let ranks = ranks.unwrap_or_default();
        let findings = rules::apply(&account, !ranks.is_empty());
        Self {
            verdicts: vec![(Verdict::new(&account, &findings), profile.duration())],
            findings: findings.into_iter().map(|finding| finding.found_in(profile)).collect(),
            lines: Lines::of(profile, &account.causes),
            bases: profile.gpus().map(|gpu| profile.tower(gpu).1).collect(),
            is_thinned: profile.has_thinned_calls(),
            kernels: Kernels::of(profile),
            devices: hardware::devices(profile),
            ranks,
            has_shared_ranks,
        }
    }

    /// Adds files that come after its own.
    pub fn absorb(&mut self, mut other: Self) {
        let before = self.verdicts.len();
        other.ranks.iter_mut().for_each(|row| row.file += before);
        self.ranks.extend(other.ranks);
        self.verdicts.extend(other.verdicts);
        self.findings.extend(other.findings);
        self.lines.absorb(other.lines);
        self.bases.extend(other.bases);
        self.has_shared_ranks |= other.has_shared_ranks;
        self.is_thinned |= other.is_thinned;
        self.kernels.absorb(other.kernels);
        self.devices.extend(other.devices);
    }

    /// It must be of at least one profile.
    pub fn into_report(mut self) -> Report {
        let basis = self.bases.into_iter().min_by_key(|&basis| basis != Basis::Estimated);
        let mut runs = Run::sort_out(self.ranks);
        let of_runs = Vec::from_iter(runs.iter_mut().filter_map(rules::apply_to_ranks));
        let verdict = Verdict::prevailing(self.verdicts).given(&of_runs);
        self.findings.extend(of_runs);
        rules::drop_consequences(&mut self.findings);
        Report {
            verdict,
            findings: finding::ranked(self.findings),
            lines: self.lines.rows(basis == Some(Basis::Measured)),
            basis,
            is_thinned: self.is_thinned,
            kernels: self.kernels.rows(),
            devices: self.devices,
            runs,
            has_shared_ranks: self.has_shared_ranks,
        }
    }
}

impl Report {
    pub fn new(profile: &Profile) -> Self {
        Digest::new(profile).into_report()
    }
}
