//! What all findings have in common, and the trait that each kind implements.

use crate::{
    analysis::report::{
        final_wait::FinalWait, hotspot::Hotspot, idle_breakdown::IdleBreakdown, ranks::Run,
    },
    recording::Stack,
};

/// A kind of finding. It is implemented by the struct that holds that kind's figures, and overrides
/// at least one of the three ways to detect it.
pub trait Rule: Sized {
    /// Its name in the report, and in the `kind` enum of `docs/report.schema.json`.
    const KIND: &'static str;
    /// What the table of ranks prints beside a rank that it blames.
    const RANK_LABEL: &'static str = Self::KIND;

    /// Looks at one recording. All of it is in `breakdown.profile`, and the rest of `breakdown` is
    /// for rules about idle time.
    fn detect(_breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        Vec::new()
    }

    /// Looks at where the processes of a recording without ranks are as it ends.
    fn detect_at_end(_waits: &[FinalWait]) -> Option<Finding<Self>> {
        None
    }

    /// Compares the ranks of one run, which may come from many files. Also returns the indices of
    /// the ranks to blame.
    fn compare_ranks(_run: &Run) -> Option<(Finding<Self>, Vec<usize>)> {
        None
    }

    /// The one process that it is about, if any. The finding gets that process's rank, and keeps its
    /// host when it is merged.
    fn pid(&self) -> Option<u32> {
        None
    }

    /// Whether two findings at one line are the same fault, as when every rank's file raises it.
    /// The more severe one is then reported, with a count of the others.
    fn merges_with(&self, _other: &Self) -> bool {
        true
    }
}

/// A fault that a rule has found, with its figures `F`.
pub struct Finding<F> {
    /// One sentence, without a full stop.
    pub title: String,
    /// The most that a fix could save, in nanoseconds. `None` if it does not cost time.
    pub stake: Option<u64>,
    /// Whether that time is an estimate.
    pub is_estimated: bool,
    /// Whether it stops the job.
    pub is_fatal: bool,
    /// The rank that is to blame.
    pub rank: Option<u32>,
    /// The host, where files may differ in it.
    pub host: Option<String>,
    /// The line that is to blame.
    pub hotspot: Option<Hotspot>,
    /// What was seen.
    pub evidence: Vec<Evidence>,
    /// What to try.
    pub advice: String,
    /// The evidence in numbers.
    pub figures: F,
}

/// One observation behind a finding.
pub struct Evidence {
    /// A sentence, which the line completes if there is one.
    pub text: String,
    /// The line that it is about.
    pub hotspot: Option<Hotspot>,
    /// Empty unless it describes one moment.
    pub stack: Stack,
}

impl<F> Finding<F> {
    pub(super) fn new(figures: F, title: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            title: title.into(),
            stake: None,
            is_estimated: false,
            is_fatal: false,
            rank: None,
            host: None,
            hotspot: None,
            evidence: Vec::new(),
            advice: advice.into(),
            figures,
        }
    }

    pub(super) fn at(self, hotspot: Option<Hotspot>) -> Self {
        Self { hotspot, ..self }
    }

    pub(super) fn with_stake(self, stake: u64) -> Self {
        Self { stake: Some(stake), ..self }
    }

    pub(super) fn with_estimated_stake(self, stake: u64) -> Self {
        self.with_stake(stake).estimated_if(true)
    }

    pub(super) fn estimated_if(self, is_estimated: bool) -> Self {
        Self { is_estimated, ..self }
    }

    /// Takes sentences or [`Evidence`]: an array, an `Option`, or an iterator.
    pub(super) fn with_evidence(
        mut self,
        evidence: impl IntoIterator<Item = impl Into<Evidence>>,
    ) -> Self {
        self.evidence.extend(evidence.into_iter().map(Into::into));
        self
    }

    pub(super) fn map<G>(self, wrap: impl FnOnce(F) -> G) -> Finding<G> {
        Finding {
            title: self.title,
            stake: self.stake,
            is_estimated: self.is_estimated,
            is_fatal: self.is_fatal,
            rank: self.rank,
            host: self.host,
            hotspot: self.hotspot,
            evidence: self.evidence,
            advice: self.advice,
            figures: wrap(self.figures),
        }
    }
}

impl Evidence {
    pub(super) fn at(text: String, hotspot: Option<Hotspot>) -> Self {
        Self { text, hotspot, stack: Stack::default() }
    }
}

impl From<String> for Evidence {
    fn from(text: String) -> Self {
        Self::at(text, None)
    }
}

impl From<&str> for Evidence {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}
