//! Copies by their exact sizes, of which only the most frequent are kept.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::{
    analysis::{period::Period, tally::Total},
    recording::{Activity, Detail, Record, Site},
};

const MAX_KEPT: usize = 10_000;

#[derive(Default)]
pub struct CopySizes(pub FxHashMap<(Site, Detail), Total>);

impl CopySizes {
    pub(super) fn add(&mut self, record: &Record, window: Period) {
        if let Record::Sum(sum) = record
            && sum.site.activity == Activity::Copy
            && sum.detail.status == 0
            && sum.detail.bytes.is_some()
            && let Some(total) = Total::of(sum).within(window, Period::of_starts(sum))
        {
            let detail = Detail { stream: 0, ..sum.detail };
            self.0.entry((sum.site.clone(), detail)).or_default().add(total);
        }
        if self.0.len() > 2 * MAX_KEPT {
            let mut all = Vec::from_iter(self.0.drain());
            all.sort_by_key(|(_, total)| Reverse(total.count));
            self.0.extend(all.into_iter().take(MAX_KEPT));
        }
    }
}
