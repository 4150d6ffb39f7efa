//! The report, as plain values.

use std::time::Duration;

use crate::{
    analysis,
    import::LoadedProfile,
    output::{
        json::inert_json,
        report::{self, Files, Length, RecordingSummary},
    },
    recording::Frame,
};

/// What holds a job back, where, and what to try.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// What holds it back most.
    pub verdict: Verdict,
    /// The most serious first.
    pub findings: Vec<Finding>,
    /// All of it, as `gpuprof report` prints it.
    pub text: String,
    /// All of it, as `gpuprof report --json` prints it. `docs/report.schema.json` describes that.
    pub json: String,
}

/// What holds a job back most.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verdict {
    /// Its stable name, as in the JSON, such as `gpu-bound` or `starved`.
    pub kind: &'static str,
    /// The same in words.
    pub title: &'static str,
    /// The evidence, in a few sentences.
    pub text: String,
    /// Whether it rests on estimated, rather than measured, GPU time.
    pub is_estimated: bool,
}

/// One problem in a job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// Its stable name, as in the JSON, such as `frequent-sync` or `out-of-memory`.
    pub kind: &'static str,
    /// The problem, in a few words.
    pub title: String,
    /// Where it is: in the user's own code, if the stack has any.
    pub line: Option<Frame>,
    /// The most that fixing it could save. `None` if its cost is not time.
    pub time_at_stake: Option<Duration>,
    /// Whether that time is estimated.
    pub is_estimated: bool,
    /// What to try.
    pub advice: String,
}

impl Report {
    pub(super) fn new(loaded: &LoadedProfile, name: &str) -> Self {
        let profile = &loaded.profile;
        let mut about = RecordingSummary::new(profile, name.into());
        about.damage = loaded.damage.clone();
        let files = Files { read: vec![about], left_out: Vec::new() };
        let report = analysis::Report::new(profile);
        Self {
            text: report::text(&report, &files, Some(profile), Length::Whole) + "\n",
            json: inert_json(&report::document(&report, &files)),
            findings: report.findings.into_iter().map(Finding::new).collect(),
            verdict: Verdict {
                kind: report.verdict.kind().name(),
                title: report.verdict.title(),
                is_estimated: report.verdict.is_estimated,
                text: report.verdict.text,
            },
        }
    }
}

impl Finding {
    fn new(finding: analysis::Finding) -> Self {
        Self {
            kind: finding.kind(),
            title: finding.title,
            line: finding.hotspot.map(|hotspot| hotspot.line),
            time_at_stake: finding.stake.map(Duration::from_nanos),
            is_estimated: finding.is_estimated,
            advice: finding.advice,
        }
    }
}
