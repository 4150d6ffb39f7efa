//! The ranges that PyTorch opens by itself, with `record_function`.

use crate::recording::MarkKind;

/// How their names start, and the mark of steps that each gives.
const MARKS: [(&str, MarkKind); 3] = [
    ("Optimizer.step#", MarkKind::Optimizer),
    ("enumerate(DataLoader)#", MarkKind::Batch),
    ("ProfilerStep#", MarkKind::ProfilerStep),
];

pub fn mark_of(range: &str) -> Option<MarkKind> {
    MARKS.iter().find(|(start, _)| range.starts_with(start)).map(|&(_, kind)| kind)
}
