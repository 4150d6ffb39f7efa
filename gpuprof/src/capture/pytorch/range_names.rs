//! Bounds the names of ranges, which are text that the job chose.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{recording::Stack, secrets, text};

const MAX_NAME_BYTES: usize = 200;
/// Each name splits all the stacks inside its range. So once a stack has given this many, as with
/// `f"step {i}"`, their numbers are left out,
const MAX_EXACT_NAMES: usize = 16;
/// and beyond these limits the names themselves.
const MAX_NAMES_PER_STACK: usize = 64;
const MAX_NAMES: usize = 20_000;
const TOO_MANY: &str = "(too many names)";

/// By the stack that opens a range: each name as the job gave it, and as it is shown.
#[derive(Default)]
pub struct RangeNames {
    by_stack: FxHashMap<Stack, FxHashMap<String, Arc<str>>>,
    count: usize,
}

impl RangeNames {
    pub fn shown(&mut self, opener: &Stack, name: String) -> Arc<str> {
        if self.count >= MAX_NAMES && !self.by_stack.contains_key(opener) {
            return TOO_MANY.into();
        }
        let known = self.by_stack.entry(opener.clone()).or_default();
        let mut name = text::cut(name, MAX_NAME_BYTES);
        if known.len() >= MAX_EXACT_NAMES && !known.contains_key(&name) {
            name = without_numbers(&name);
        }
        if let Some(shown) = known.get(&name) {
            return shown.clone();
        }
        if known.len() >= MAX_NAMES_PER_STACK || self.count >= MAX_NAMES {
            return TOO_MANY.into();
        }
        self.count += 1;
        known.entry(name).or_insert_with_key(|name| secrets::mask_text(name).into()).clone()
    }
}

fn without_numbers(name: &str) -> String {
    let runs =
        name.as_bytes().chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit());
    let runs = runs.map(|run| if run[0].is_ascii_digit() { b"N" } else { run });
    text::from_bytes(&Vec::from_iter(runs).concat())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn shown(names: impl Iterator<Item = String>) -> BTreeSet<Arc<str>> {
        let mut all = RangeNames::default();
        names.map(|name| all.shown(&Stack::default(), name)).collect()
    }

    #[test]
    fn numbered_names_become_one() {
        let names = shown((0..1000).map(|step| format!("step {step} of é{step}")));
        assert_eq!(names.len(), MAX_EXACT_NAMES + 1);
        assert!(names.contains("step 3 of é3") && names.contains("step N of éN"));
    }

    #[test]
    fn other_names_are_bounded_and_masked() {
        let names = shown((1..1000).map(|length| "x".repeat(length)));
        assert_eq!(names.len(), MAX_NAMES_PER_STACK + 1);
        assert!(shown(["call token=abc123".to_owned()].into_iter()).contains("call token=***"));
    }
}
