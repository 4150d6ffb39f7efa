use std::cmp::Reverse;

use serde_json::{Map, Value};

use super::Hotspot;
use crate::{analysis::Profile, recording::Stack, units::counted};

pub struct Finding {
    pub kind: &'static str,
    pub title: String,
    /// The most time that a repair could save. `None` where it is not time that is at stake.
    pub stake: Option<u64>,
    pub is_estimated: bool,
    /// Whether it stops the job.
    pub is_fatal: bool,
    /// The rank that is to blame, and the host, where there is one and files may differ in it.
    pub rank: Option<u32>,
    pub host: Option<String>,
    pub spot: Option<Hotspot>,
    pub evidence: Vec<Evidence>,
    pub advice: String,
    /// What the evidence says, for programs.
    pub figures: Map<String, Value>,
}

/// A sentence, or with a spot the start of one.
pub struct Evidence {
    pub text: String,
    pub spot: Option<Hotspot>,
    /// Empty unless it tells of one moment.
    pub stack: Stack,
}

impl Finding {
    pub(super) fn new(
        kind: &'static str,
        title: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        let title = title.into();
        let (stake, spot, evidence, figures) = Default::default();
        Self {
            kind,
            title,
            stake,
            is_estimated: false,
            is_fatal: false,
            rank: None,
            host: None,
            spot,
            evidence,
            advice: advice.into(),
            figures,
        }
    }

    pub(super) fn found_in(self, profile: &Profile) -> Self {
        let pid = self.figures.get("pid").and_then(|pid| pid.as_u64()?.try_into().ok());
        let rank = pid.and_then(|pid| Some(profile.names.with_pid(pid)?.rank.as_ref()?.number));
        Self { rank, host: profile.shows_host.then(|| profile.host().into()), ..self }
    }

    pub(super) fn at(self, spot: Option<Hotspot>) -> Self {
        Self { spot, ..self }
    }

    pub(super) fn costing(self, stake: u64, is_estimated: bool) -> Self {
        Self { stake: Some(stake), is_estimated, ..self }
    }

    pub(super) fn saying(self, sentences: impl IntoIterator<Item = String>) -> Self {
        self.showing(sentences.into_iter().map(|text| Evidence::at(text, None)))
    }

    pub(super) fn showing(mut self, evidence: impl IntoIterator<Item = Evidence>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    pub(super) fn with(mut self, name: &str, figure: impl Into<Value>) -> Self {
        self.figures.insert(name.into(), figure.into());
        self
    }
}

impl Evidence {
    pub(super) fn at(text: String, spot: Option<Hotspot>) -> Self {
        Self { text, spot, stack: Stack::default() }
    }
}

/// Those of one kind at one line become one, as when each rank has raised it.
pub fn ranked(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|it| Reverse((it.is_fatal, it.stake)));
    let mut merged: Vec<(Finding, u64)> = Vec::new();
    for finding in findings {
        let is_like = |it: &Finding| {
            let [own, other] = [it, &finding].map(|it| {
                (it.kind, it.spot.as_ref().map(|spot| &spot.line), it.figures.get("ranks"))
            });
            own == other
        };
        match merged.iter_mut().find(|(it, _)| is_like(it)) {
            Some((first, more)) => {
                // One that names a process keeps that one's host.
                let names_process = first.rank.is_some() || first.figures.contains_key("pid");
                first.host.take_if(|host| !names_process && Some(&*host) != finding.host.as_ref());
                *more += 1;
            }
            None => merged.push((finding, 0)),
        }
    }
    let with_count = |(finding, more): (Finding, u64)| {
        let others = counted(more, "other process or recording", "other processes or recordings");
        finding.saying((more > 0).then(|| format!("The same goes for {others}.")))
    };
    merged.into_iter().map(with_count).collect()
}
