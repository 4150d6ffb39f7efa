//! The table of kernels.

use std::{cmp::Reverse, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Profile, launches_by_kernel, time_by_kernel},
    frameworks::collective_kernels::is_collective,
    recording::Frame,
};

pub struct KernelRow {
    pub kernel: Frame,
    pub is_collective: bool,
    pub launches: u64,
    /// Measured, with overlap counted in full.
    pub time: Option<u64>,
}

/// By name, or by library where that is unknown.
#[derive(Default)]
pub struct KernelTable(FxHashMap<Arc<str>, KernelRow>);

impl KernelTable {
    pub fn of(profile: &Profile) -> Self {
        let measured = time_by_kernel(profile)
            .into_iter()
            .map(|(kernel, sum)| (kernel, sum.count, Some(sum.duration)));
        let mut own = Vec::from_iter(measured);
        if own.is_empty() {
            own.extend(
                launches_by_kernel(profile)
                    .into_iter()
                    .map(|(kernel, count)| (kernel, count, None)),
            );
        }
        let mut all = Self::default();
        for (kernel, launches, time) in own {
            all.add(KernelRow {
                kernel: kernel.clone(),
                is_collective: is_collective(kernel),
                launches,
                time,
            });
        }
        all
    }

    pub fn absorb(&mut self, other: Self) {
        other.0.into_values().for_each(|row| self.add(row));
    }

    /// The longest first, and then the most frequent.
    pub fn rows(self) -> Vec<KernelRow> {
        let mut rows = Vec::from_iter(self.0.into_values());
        rows.sort_by_cached_key(|row| (Reverse((row.time, row.launches)), row.kernel.name.clone()));
        rows
    }

    fn add(&mut self, new: KernelRow) {
        let Frame { name, file, .. } = &new.kernel;
        let key = if name.is_empty() { file } else { name };
        let Some(row) = self.0.get_mut(key) else { return drop(self.0.insert(key.clone(), new)) };
        row.launches = row.launches.saturating_add(new.launches);
        row.time = row.time.zip(new.time).map(|(sum, time)| sum.saturating_add(time));
    }
}
