//! Whether recording can work, for people and as JSON.

mod gpus;
mod process;

pub use gpus::check_gpus;
pub use process::{check_contexts, check_numbering};
use serde_json::json;

use super::json::inert_json;
use crate::{
    check::{Check, Verdict},
    text::printable,
};

pub fn can_record(checks: &[Check]) -> bool {
    checks.iter().all(|check| check.verdict != Verdict::Failure)
}

pub fn text(checks: &[Check]) -> String {
    let width = checks.iter().map(|check| check.subject.len()).max().unwrap_or(0);
    let mut lines = Vec::new();
    for Check { subject, verdict, finding, fix } in checks {
        let mark = if *verdict == Verdict::Failure { "FAIL" } else { name(*verdict) };
        lines.push(format!("{mark:4}  {subject:width$}  {finding}"));
        lines.extend(fix.iter().map(|fix| format!("      {:width$}  try: {fix}", "")));
    }
    let mut failures = checks.iter().filter(|check| check.verdict == Verdict::Failure);
    let conclusion = if failures.any(|check| !check.is_about_process()) {
        "Recording cannot work as it should. Without eBPF, `record` only polls the stacks of jobs that you may read."
    } else if !can_record(checks) {
        "Recording will work here, but not of that process."
    } else if checks.iter().any(|check| check.verdict == Verdict::Warning) {
        "Recording will work, with the limits that the warnings describe."
    } else {
        "Recording will work."
    };
    lines.extend([String::new(), conclusion.into()]);
    lines.iter().map(|line| printable(line) + "\n").collect()
}

pub fn json(checks: &[Check]) -> String {
    let check = |Check { subject, verdict, finding, fix }: &Check| json!({"subject": subject, "status": name(*verdict), "finding": finding, "fix": fix});
    inert_json(
        &json!({"can_record": can_record(checks), "checks": Vec::from_iter(checks.iter().map(check))}),
    )
}

fn name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Fine => "ok",
        Verdict::Warning => "warn",
        Verdict::Failure => "fail",
    }
}
