//! The result of one of `doctor`'s checks.

use crate::problem::Problem;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Fine,
    /// Recording works, but something will be missing from it.
    Warning,
    /// Recording cannot work.
    Failure,
}

pub struct Check {
    pub subject: String,
    pub verdict: Verdict,
    pub finding: String,
    /// `None` only if it is fine.
    pub fix: Option<String>,
}

impl Check {
    pub fn fine(subject: impl ToString, finding: impl ToString) -> Self {
        Self {
            subject: subject.to_string(),
            verdict: Verdict::Fine,
            finding: finding.to_string(),
            fix: None,
        }
    }

    pub fn warning(subject: impl ToString, finding: impl ToString, fix: impl ToString) -> Self {
        Self {
            verdict: Verdict::Warning,
            fix: Some(fix.to_string()),
            ..Self::fine(subject, finding)
        }
    }

    pub fn failure(subject: impl ToString, finding: impl ToString, fix: impl ToString) -> Self {
        Self { verdict: Verdict::Failure, ..Self::warning(subject, finding, fix) }
    }

    /// Whether it is the line `pid N`.
    pub fn is_about_process(&self) -> bool {
        self.subject.starts_with("pid ")
    }

    pub fn failed(subject: impl ToString, problem: &Problem) -> Self {
        Self::failure(subject, problem.what_and_why(), &problem.fix)
    }
}
