//! Makes the records of tensors from the allocator's events, for the recorder and for traces.

#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;

use super::{
    Frame, MILLISECOND, Record, SUM_PERIOD, Site, Stack, TensorFailure, TensorGroup, TensorTotals,
    WithSite,
};

/// A period lasts this long for each group that the one before it wrote. That bounds a file's growth.
const TIME_PER_GROUP: u64 = 2 * MILLISECOND;
const MAX_GROUPS: usize = 50_000;
/// The allocator keeps tensors up to this size in a pool of their own.
const SMALL_TENSOR: u64 = 1 << 20;

/// The allocator's totals, which come with each of its events and include it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct PoolState {
    pub allocated: u64,
    pub reserved: u64,
}

/// An allocation, a free or a refusal.
#[derive(Clone, Copy)]
pub struct TensorEvent {
    pub time: u64,
    pub address: u64,
    pub bytes: u64,
    pub pool: PoolState,
}

struct Group {
    site: Site,
    live: u64,
    /// The number of a peak, and `live` at that peak. Set at the first change after it.
    at_peak: (u64, u64),
    lowest: u64,
    is_freed_by_backward: bool,
    written: TensorGroup,
    /// Whether it is in [`TensorBuilder::changed`].
    is_listed: bool,
}

/// The tensors of one process on one GPU.
#[derive(Default)]
pub struct TensorBuilder {
    /// For the caller to take.
    pub records: Vec<Record>,
    /// Whether a graph is being captured. Its tensors have a pool of their own, which must grow.
    pub is_capturing: bool,
    /// If so, there are no allocations and frees to take, and so no totals to write.
    pub has_only_refusals: bool,
    process: u32,
    ordinal: u32,
    /// The index of each tensor's group and its size, by its address.
    live: FxHashMap<u64, (usize, u64)>,
    groups: Vec<Group>,
    by_stack: FxHashMap<Stack, usize>,
    /// The groups that may differ from what was written.
    changed: Vec<usize>,
    /// `None` while events may be missing.
    pool: Option<PoolState>,
    /// The size that they are known to be under.
    lost_below: Option<u64>,
    /// `None` while all is written.
    period: Option<TensorTotals>,
    period_length: u64,
    peak_number: u64,
    /// The last refusal, with the count of its repeats that are not written yet.
    failure: Option<WithSite<TensorFailure>>,
}

impl TensorBuilder {
    pub fn new(process: u32, ordinal: u32) -> Self {
        Self { process, ordinal, period_length: SUM_PERIOD, ..Self::default() }
    }

    pub fn allocated(&mut self, event: TensorEvent, site: Site) {
        let before = self.prepare(event, event.pool.allocated.saturating_sub(event.bytes));
        let had_room = before.reserved.saturating_sub(before.allocated) >= event.bytes;
        if let Some(period) = &mut self.period
            && had_room
            && event.bytes > SMALL_TENSOR
            && !self.is_capturing
        {
            let growth = event.pool.reserved.saturating_sub(before.reserved);
            period.fragmented_growth = period.fragmented_growth.saturating_add(growth);
        }
        self.insert(event, site);
        self.set_pool(event.pool);
    }

    pub fn freed(&mut self, event: TensorEvent, is_by_backward: bool) {
        self.prepare(event, event.pool.allocated.saturating_add(event.bytes));
        if let Some(index) = self.remove(event.address) {
            self.groups[index].is_freed_by_backward |= is_by_backward;
        }
        self.set_pool(event.pool);
    }

    pub fn refused(&mut self, event: TensorEvent, site: Site) {
        let TensorEvent { time, bytes, pool: PoolState { allocated, reserved }, .. } = event;
        if let Some(WithSite { site: known, what }) = &mut self.failure
            && (&*known, what.bytes, what.allocated) == (&site, bytes, allocated)
        {
            what.count += 1;
            return what.time = time;
        }
        if self.has_only_refusals {
            self.write_repeats();
        } else {
            self.prepare(event, allocated);
            self.set_pool(event.pool);
            self.settle(time);
        }
        let Self { process, ordinal, .. } = *self;
        let what = TensorFailure { process, ordinal, time, count: 1, bytes, allocated, reserved };
        self.records
            .push(Record::TensorFailure(WithSite { site: site.clone(), what: what.clone() }));
        self.failure = Some(WithSite { site, what: TensorFailure { count: 0, ..what } });
    }

    /// Events after the last are missing, so any tensor under `bytes` may have been freed.
    pub fn lost_events(&mut self, bytes: u64) {
        self.pool = None;
        self.lost_below = self.lost_below.max(Some(bytes));
    }

    /// The same, where no event may follow to show it. The totals stay as they were last seen.
    pub fn lost_last_events(&mut self, bytes: u64, time: u64) {
        self.settle(time);
        self.lost_below = self.lost_below.max(Some(bytes));
        self.forget_tensors();
        self.open(time);
        self.settle(time);
        self.lost_events(bytes);
    }

    /// Writes the periods that are over by `now`.
    pub fn advance(&mut self, now: u64) {
        self.write_repeats();
        while let Some(end) = self.period_end().filter(|&end| end <= now) {
            self.close(end);
        }
    }

    /// Writes all that is known, ending in a period that has only this moment.
    pub fn settle(&mut self, time: u64) {
        self.advance(time);
        self.close(time);
        self.close(time);
    }

    fn period_end(&self) -> Option<u64> {
        self.period.as_ref().map(|period| period.start.saturating_add(self.period_length))
    }

    /// Returns the totals before the event. They show whether an earlier one was missed.
    fn prepare(&mut self, event: TensorEvent, allocated_before: u64) -> PoolState {
        if self.period_end().is_some_and(|end| end <= event.time) {
            self.advance(event.time);
        }
        let known = self.pool.filter(|pool| pool.allocated == allocated_before);
        let before = known.unwrap_or(PoolState { allocated: allocated_before, ..event.pool });
        if known.is_none() {
            self.close(event.time);
            self.forget_tensors();
            self.period = None;
            self.pool = Some(before);
        }
        self.open(event.time);
        before
    }

    fn forget_tensors(&mut self) {
        let limit = self.lost_below.take().unwrap_or(u64::MAX);
        let doubtful = self.live.iter().filter(|&(_, &(_, bytes))| bytes < limit);
        for address in Vec::from_iter(doubtful.map(|(&address, _)| address)) {
            self.remove(address);
        }
    }

    /// Starts a period, unless one is open or the totals are unknown.
    fn open(&mut self, start: u64) {
        if let (None, Some(PoolState { allocated, reserved })) = (&self.period, self.pool) {
            self.peak_number += 1;
            self.period = Some(TensorTotals {
                process: self.process,
                ordinal: self.ordinal,
                start,
                peak_allocated: allocated,
                lowest_allocated: allocated,
                allocated,
                peak_reserved: reserved,
                reserved,
                ..TensorTotals::default()
            });
        }
    }

    /// Writes the open period. If anything changed in it, another follows to give the outcome.
    fn close(&mut self, end: u64) {
        let Some(period) = self.period.take() else { return };
        self.write_repeats();
        self.failure = None;
        let written_before = self.records.len();
        self.changed.retain(|&index| {
            let group = &mut self.groups[index];
            let (peak, bytes) = group.at_peak;
            let what = TensorGroup {
                at_peak: if peak == self.peak_number { bytes } else { group.live },
                lowest: std::mem::replace(&mut group.lowest, group.live),
                is_freed_by_backward: group.is_freed_by_backward,
                ..group.written
            };
            group.is_listed = what.at_peak != group.live || what.lowest != group.live;
            if what != group.written {
                group.written = what.clone();
                self.records.push(Record::TensorGroup(WithSite { site: group.site.clone(), what }));
            }
            group.is_listed
        });
        let written = (self.records.len() - written_before) as u64;
        self.period_length = SUM_PERIOD.max(written * TIME_PER_GROUP);
        let end = end.max(period.start);
        if period.lowest_allocated != period.peak_allocated
            || period.reserved != period.peak_reserved
            || !self.changed.is_empty()
        {
            self.open(end);
        }
        self.records.push(Record::TensorTotals(TensorTotals { end, ..period }));
    }

    fn write_repeats(&mut self) {
        if let Some(failure) = self.failure.as_mut().filter(|failure| failure.what.count > 0) {
            self.records.push(Record::TensorFailure(failure.clone()));
            failure.what.count = 0;
        }
    }

    fn set_pool(&mut self, pool: PoolState) {
        self.pool = Some(pool);
        let Some(period) = &mut self.period else { return };
        if pool.allocated > period.peak_allocated {
            period.peak_allocated = pool.allocated;
            self.peak_number += 1;
        }
        period.lowest_allocated = period.lowest_allocated.min(pool.allocated);
        period.peak_reserved = period.peak_reserved.max(pool.reserved);
        period.allocated = pool.allocated;
        period.reserved = pool.reserved;
    }

    fn insert(&mut self, TensorEvent { address, bytes, .. }: TensorEvent, site: Site) {
        self.remove(address);
        let index = self.group_of(site);
        self.live.insert(address, (index, bytes));
        self.set_live(index, self.groups[index].live.saturating_add(bytes));
    }

    /// Returns the index of its group, if the tensor was known.
    fn remove(&mut self, address: u64) -> Option<usize> {
        let (index, bytes) = self.live.remove(&address)?;
        self.set_live(index, self.groups[index].live.saturating_sub(bytes));
        Some(index)
    }

    fn set_live(&mut self, index: usize, live: u64) {
        let group = &mut self.groups[index];
        if group.at_peak.0 != self.peak_number {
            group.at_peak = (self.peak_number, group.live);
        }
        group.live = live;
        group.lowest = group.lowest.min(live);
        if !std::mem::replace(&mut group.is_listed, true) {
            self.changed.push(index);
        }
    }

    fn group_of(&mut self, mut site: Site) -> usize {
        if self.groups.len() >= MAX_GROUPS && !self.by_stack.contains_key(&site.stack) {
            site.stack = Stack::default().push(Frame::gap("too many stacks"));
        }
        if let Some(&index) = self.by_stack.get(&site.stack) {
            return index;
        }
        let index = self.groups.len();
        self.by_stack.insert(site.stack.clone(), index);
        let Self { process, ordinal, .. } = *self;
        self.groups.push(Group {
            site,
            live: 0,
            at_peak: (0, 0),
            lowest: 0,
            is_freed_by_backward: false,
            written: TensorGroup { process, ordinal, key: index as u32, ..TensorGroup::default() },
            is_listed: false,
        });
        index
    }
}
