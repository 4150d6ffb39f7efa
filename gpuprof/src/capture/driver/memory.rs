//! A process's allocations, and so what kind of memory an address is in.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::record_context::RecordContext;
use crate::{
    probes::End,
    recording::{Allocation, Direction, Free, HostMemory, MemoryKind, Record, WithSite},
};

struct Block {
    /// Its addresses, and for virtual memory its handles too.
    references: u32,
    is_pinned: bool,
    /// The key of the context that it ends with.
    context: Option<u32>,
}

#[derive(Default)]
pub struct Memory {
    /// Whether the process has device addresses that are in none of these.
    pub has_unlisted: bool,
    /// By the allocation's key.
    blocks: FxHashMap<u64, Block>,
    /// The end and the key of each range of addresses, by its start.
    ranges: BTreeMap<u64, (u64, u64)>,
    /// The keys of virtual memory, by handle.
    handles: FxHashMap<u64, u64>,
}

impl Memory {
    /// `place` is its address, or for virtual memory its handle.
    pub fn allocated(
        &mut self,
        place: u64,
        is_virtual: bool,
        record: WithSite<Allocation>,
        log: &mut RecordContext<'_>,
    ) {
        let Allocation { key, bytes, context, .. } = &record.what;
        let kind = record.what.kind();
        let context = (!is_virtual && kind != MemoryKind::Pooled).then_some(*context);
        self.blocks
            .insert(*key, Block { references: 1, is_pinned: kind == MemoryKind::Pinned, context });
        if is_virtual {
            self.handles.insert(place, *key);
        } else {
            self.add_range(place, *bytes, *key, log);
        }
        log.sink.push(Record::Allocation(record));
    }

    pub fn freed(&mut self, address: u64, log: &mut RecordContext<'_>) {
        if let Some((_, key)) = self.ranges.remove(&address) {
            self.release(key, log);
        }
    }

    pub fn mapped(&mut self, address: u64, bytes: u64, handle: u64, log: &mut RecordContext<'_>) {
        match self.handles.get(&handle).and_then(|key| Some((*key, self.blocks.get_mut(key)?))) {
            Some((key, block)) => {
                block.references += 1;
                self.add_range(address, bytes, key, log);
            }
            None => self.has_unlisted = true,
        }
    }

    pub fn unmapped(&mut self, address: u64, bytes: u64, log: &mut RecordContext<'_>) {
        let starts =
            self.ranges.range(address..address.saturating_add(bytes)).map(|range| *range.0);
        Vec::from_iter(starts).into_iter().for_each(|start| self.freed(start, log));
    }

    pub fn retained(&mut self, handle: u64, address: u64) {
        let Some(key) = self.key_at(address) else { return };
        self.blocks.entry(key).and_modify(|block| block.references += 1);
        self.handles.insert(handle, key);
    }

    pub fn released(&mut self, handle: u64, log: &mut RecordContext<'_>) {
        let Some(&key) = self.handles.get(&handle) else { return };
        self.release(key, log);
    }

    /// `has_ended` is given the keys of contexts.
    pub fn contexts_ended(&mut self, has_ended: impl Fn(u32) -> bool, log: &mut RecordContext<'_>) {
        let is_gone =
            |key| self.blocks.get(key).and_then(|block| block.context).is_some_and(&has_ended);
        let starts = self.ranges.iter().filter(|(_, (_, key))| is_gone(key));
        let starts = Vec::from_iter(starts.map(|(&start, _)| start));
        starts.into_iter().for_each(|start| self.freed(start, log));
    }

    /// Where these copies go, if all go alike. `is_whole` says that we saw every allocation.
    pub fn describe(&self, copies: &[(End, End)], is_whole: bool) -> (Direction, HostMemory) {
        let each = copies.iter().map(|&(from, to)| {
            let from = self.host_side(from, is_whole);
            let to = self.host_side(to, is_whole);
            let direction = match from.zip(to) {
                None => Direction::Unknown,
                Some((Some(_), None)) => Direction::HostToDevice,
                Some((None, Some(_))) => Direction::DeviceToHost,
                Some((None, None)) => Direction::DeviceToDevice,
                Some((Some(_), Some(_))) => Direction::HostToHost,
            };
            let hosts = [from, to].map(Option::flatten);
            let host = if hosts.contains(&Some(HostMemory::Pageable)) {
                HostMemory::Pageable
            } else if direction == Direction::Unknown || hosts.contains(&Some(HostMemory::Unknown))
            {
                HostMemory::Unknown
            } else {
                hosts[0].or(hosts[1]).unwrap_or_default()
            };
            (direction, host)
        });
        each.reduce(|a, b| (shared(a.0, b.0), shared(a.1, b.1))).unwrap_or_default()
    }

    /// `None` if it cannot be told, and `Some(None)` for the device.
    fn host_side(&self, end: End, is_whole: bool) -> Option<Option<HostMemory>> {
        let (End::Host(address) | End::Any(address)) = end else { return Some(None) };
        let is_pinned = self.key_at(address).and_then(|key| Some(self.blocks.get(&key)?.is_pinned));
        match (end, is_pinned) {
            (_, Some(true)) => Some(Some(HostMemory::Pinned)),
            (End::Host(_), None) if is_whole => Some(Some(HostMemory::Pageable)),
            (End::Host(_), _) => Some(Some(HostMemory::Unknown)),
            (_, Some(false)) => Some(None),
            (_, None) => (is_whole && !self.has_unlisted).then_some(Some(HostMemory::Pageable)),
        }
    }

    fn key_at(&self, address: u64) -> Option<u64> {
        let (_, &(end, key)) = self.ranges.range(..=address).next_back()?;
        (address < end).then_some(key)
    }

    fn add_range(&mut self, start: u64, bytes: u64, key: u64, log: &mut RecordContext<'_>) {
        // Whatever was there has gone in a way that we did not see.
        let end = start.saturating_add(bytes);
        while let Some((&other, _)) =
            self.ranges.range(..end).next_back().filter(|(_, other)| other.0 > start)
        {
            self.freed(other, log);
        }
        self.ranges.insert(start, (end, key));
    }

    fn release(&mut self, key: u64, log: &mut RecordContext<'_>) {
        let Some(block) = self.blocks.get_mut(&key) else { return };
        block.references -= 1;
        if block.references == 0 {
            if self.blocks.remove(&key).is_some_and(|block| block.context.is_none()) {
                self.forget_dead_handles();
            }
            log.sink.push(Record::Free(Free { key, process: log.process, time: log.time }));
        }
    }

    fn forget_dead_handles(&mut self) {
        if self.handles.len() > 2 * self.blocks.len() {
            self.handles.retain(|_, key| self.blocks.contains_key(key));
        }
    }
}

/// The value that both have, or else the one for "unknown".
fn shared<T: PartialEq + Default>(a: T, b: T) -> T {
    if a == b { a } else { T::default() }
}
