//! Builds GPU towers from measured operations.
//!
//! An operation is reported only after its end, and CUPTI may hold it back until a buffer is full.
//! So time is shared out as late as memory allows, and for a short recording only at its end.

mod lane;
mod sweep;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use lane::Lane;

use super::{doings::RecentThreadStates, names::Names, period::Period, series::Scope};
use crate::recording::{Checkpoint, Hole, Record, SECOND, Topic};

/// With more operations and states in hand, the older half of their time is shared out.
const MOST_HELD: usize = 200_000;
const SHORTEST_HOLD: u64 = 5 * SECOND;

#[derive(Default)]
pub struct Meter {
    /// By [`Device::index`](crate::recording::Device::index).
    pub lanes: BTreeMap<u32, Lane>,
    /// What a GPU has been through by the time of its first operation.
    unused: Lane,
    doings: RecentThreadStates,
    holes: Vec<Hole>,
    /// The towers are whole up to here. `None` for a recording that measures nothing.
    settled: Option<u64>,
    /// Whether nothing is reported late, as in a trace.
    is_prompt: bool,
}

impl Meter {
    pub fn new(scope: Scope) -> Self {
        Self { unused: Lane::new(scope), ..Self::default() }
    }

    pub fn add(&mut self, record: &Record, names: &Names) {
        if let Record::Segment(segment) = record
            && segment.has_operations
        {
            self.settled.get_or_insert(segment.start);
        }
        let Some(settled) = self.settled else { return };
        match record {
            Record::Operation(operation) => {
                let lane = self.lanes.entry(operation.what.device);
                lane.or_insert_with(|| self.unused.clone()).add(operation, settled);
            }
            Record::Note(note) => self.is_prompt |= note.topic() == Topic::Trace,
            Record::Hole(hole) => {
                let past = period_of(hole, names).cut(settled).0;
                for index in self.lanes_of(hole.process, names) {
                    self.lanes.entry(index).and_modify(|lane| lane.disown(past));
                }
                self.holes.push(hole.clone());
            }
            Record::Sum(sum) if sum.site.activity.is_state() => self.doings.add_sum(sum),
            Record::Wait(wait) => self.doings.add_wait(wait),
            Record::Checkpoint(checkpoint) if self.held() > MOST_HELD => {
                let time = checkpoint.time;
                let hold = if self.is_prompt { 0 } else { SHORTEST_HOLD };
                self.settle(settled.midpoint(time).min(time.saturating_sub(hold)), names);
            }
            _ => {}
        }
    }

    pub fn is_on(&self) -> bool {
        self.settled.is_some()
    }

    pub fn finish(&mut self, last: &Checkpoint, names: &Names) {
        // The recorder had yet to hear of what was running when its file was cut.
        for lane in self.lanes.values_mut().filter(|_| !last.is_last) {
            lane.known_until = Some(lane.latest_end);
        }
        self.settle(last.time, names);
        self.lanes.values_mut().for_each(Lane::finish);
    }

    /// Returns whether it lumped any stacks together.
    pub fn prune(&mut self) -> bool {
        self.unused.prune();
        self.lanes.values_mut().fold(false, |has_lumped, lane| lane.prune() | has_lumped)
    }

    fn held(&self) -> usize {
        self.doings.len() + self.lanes.values().map(Lane::pending).sum::<usize>()
    }

    /// The GPUs that a process may have used.
    fn lanes_of(&self, process: u32, names: &Names) -> Vec<u32> {
        let measured = self.lanes.iter().filter(|(_, lane)| lane.processes.contains(&process));
        let contexts = names.contexts_of(process);
        let held = contexts.filter_map(|it| names.device_of(process, (it.what.key, None)));
        let mut known = BTreeSet::from_iter(measured.map(|(&index, _)| index));
        if known.is_empty() {
            known.extend(held.map(|device| device.index));
        }
        self.lanes.keys().copied().filter(|it| known.is_empty() || known.contains(it)).collect()
    }

    fn settle(&mut self, end: u64, names: &Names) {
        let Some(start) = self.settled.filter(|&start| start < end) else { return };
        let mut holes = BTreeMap::<u32, Vec<Period>>::new();
        for hole in &self.holes {
            for index in self.lanes_of(hole.process, names) {
                holes.entry(index).or_default().push(period_of(hole, names));
            }
        }
        self.doings.sort();
        let window = Period { start, end };
        for (index, lane) in &mut self.lanes {
            lane.settle(window, holes.remove(index).unwrap_or_default(), &self.doings, names);
        }
        self.unused.settle(window, Vec::new(), &self.doings, names);
        self.holes.retain(|hole| period_of(hole, names).end > end);
        self.doings.forget_before(end);
        self.settled = Some(end);
    }
}

fn period_of(hole: &Hole, names: &Names) -> Period {
    let end = hole.end.or_else(|| names.processes.get(&hole.process)?.end);
    Period { start: hole.start, end: end.unwrap_or(u64::MAX) }
}
