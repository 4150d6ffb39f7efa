//! What a recording means: a verdict, findings, and tables.
//!
//! `idle_breakdown` works out where the GPU's time went. The `verdict` and the `findings` are drawn
//! from that. Each file is reduced to a [`ReportInput`], those are added up, and only then are `ranks`
//! compared.

mod background_time;
mod data_loaders;
mod device_table;
mod final_wait;
mod findings;
mod gpu_load;
mod hotspot;
mod idle_breakdown;
mod idle_cause;
mod kept_tensors;
mod kernel_table;
mod line_table;
mod ranks;
mod request_waits;
mod slow_steps;
mod slowdown;
mod stalls;
mod startup;
mod step_table;
mod sync_lines;
mod tensor_table;
#[cfg(test)]
mod tests;
mod verdict;

pub use device_table::DeviceRow;
pub use findings::{Evidence, Finding};
pub use hotspot::Hotspot;
use idle_breakdown::IdleBreakdown;
pub use kernel_table::KernelRow;
use kernel_table::KernelTable;
use line_table::LineTable;
pub use line_table::{Costs, LineRow};
pub use ranks::{RankRow, Run, Throttle};
pub use slow_steps::least_slow_step;
pub use step_table::StepRow;
pub use tensor_table::TensorRow;
pub use verdict::{Verdict, VerdictKind};

use super::{GpuTimeSource, Profile, StackForm};
use crate::frameworks::Ownership;

/// What holds a job back, on which lines, and what to try.
pub struct Report {
    /// The main bottleneck.
    pub verdict: Verdict,
    /// One for each process that has steps.
    pub steps: Vec<StepRow>,
    /// One for each process and GPU that has tensors.
    pub tensors: Vec<TensorRow>,
    /// The most severe first.
    pub findings: Vec<Finding>,
    /// The hottest first.
    pub lines: Vec<LineRow>,
    /// Whether the GPU time of lines is measured. Estimated if any of it is.
    pub basis: Option<GpuTimeSource>,
    /// Whether counts of calls by line and kernel are estimates.
    pub is_thinned: bool,
    /// The longest first, or else the most frequent.
    pub kernels: Vec<KernelRow>,
    /// The GPUs that the job uses, for each file.
    pub devices: Vec<DeviceRow>,
    /// The runs of distributed jobs.
    pub runs: Vec<Run>,
    /// Whether a file is left out of those, because several of its processes had one rank's number.
    pub has_shared_ranks: bool,
}

/// What a report needs of some profiles. It is far smaller than they are, and borrows nothing.
#[derive(Default)]
pub struct ReportInput {
    /// One for each profile, with its duration.
    verdicts: Vec<(Verdict, u64)>,
    findings: Vec<Finding>,
    steps: Vec<StepRow>,
    tensors: Vec<TensorRow>,
    lines: LineTable,
    bases: Vec<GpuTimeSource>,
    is_thinned: bool,
    kernels: KernelTable,
    devices: Vec<DeviceRow>,
    ranks: Vec<RankRow>,
    has_shared_ranks: bool,
    /// For the stacks that findings show.
    form: StackForm,
    ownership: Ownership,
}

impl ReportInput {
    /// The profile must be finished, and have been built for a report.
    pub fn new(profile: &Profile) -> Self {
        let breakdown = IdleBreakdown::new(profile);
        let ranks = ranks::rows(&breakdown);
        let has_shared_ranks = ranks.is_none();
        let ranks = ranks.unwrap_or_default();
        let findings = findings::detect(&breakdown, !ranks.is_empty());
        Self {
            verdicts: vec![(Verdict::new(&breakdown, &findings), profile.duration())],
            findings,
            steps: step_table::rows(profile),
            tensors: tensor_table::rows(profile),
            lines: LineTable::of(profile, &breakdown.causes),
            bases: profile.gpus().map(|gpu| profile.gpu_time(gpu).1).collect(),
            is_thinned: profile.has_thinned_calls(),
            kernels: KernelTable::of(profile),
            devices: device_table::rows(profile),
            ranks,
            has_shared_ranks,
            form: profile.form(),
            ownership: profile.ownership.clone(),
        }
    }

    /// Adds files that come after its own.
    pub fn absorb(&mut self, mut other: Self) {
        let before = self.verdicts.len();
        other.ranks.iter_mut().for_each(|row| row.file += before);
        self.ranks.extend(other.ranks);
        self.verdicts.extend(other.verdicts);
        self.findings.extend(other.findings);
        self.steps.extend(other.steps);
        self.tensors.extend(other.tensors);
        self.lines.absorb(other.lines);
        self.bases.extend(other.bases);
        self.has_shared_ranks |= other.has_shared_ranks;
        self.is_thinned |= other.is_thinned;
        self.kernels.absorb(other.kernels);
        self.devices.extend(other.devices);
        self.form = other.form;
        self.ownership = other.ownership;
    }

    /// It must be of at least one profile.
    pub fn into_report(mut self) -> Report {
        let basis = self.bases.into_iter().min_by_key(|&basis| basis != GpuTimeSource::Estimated);
        let mut runs = Run::group(self.ranks);
        let among_ranks = Vec::from_iter(runs.iter_mut().filter_map(findings::compare_ranks));
        let verdict = Verdict::prevailing(self.verdicts).given(&among_ranks);
        self.findings.extend(among_ranks);
        let mut findings = findings::merge(self.findings);
        for evidence in findings.iter_mut().flat_map(|finding| &mut finding.evidence) {
            evidence.stack = self.form.apply(&evidence.stack, &self.ownership);
        }
        Report {
            verdict,
            steps: self.steps,
            tensors: self.tensors,
            findings,
            lines: self.lines.rows(basis == Some(GpuTimeSource::Measured)),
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
    /// The report on one profile.
    pub fn new(profile: &Profile) -> Self {
        ReportInput::new(profile).into_report()
    }
}
