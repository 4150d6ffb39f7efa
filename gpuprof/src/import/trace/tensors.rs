//! Follows the tensors on each GPU through a trace's `[memory]` and `[OutOfMemory]` events.

use std::collections::BTreeMap;

use super::event::Event;
use crate::recording::{PoolState, Record, Site, TensorBuilder, TensorEvent};

/// PyTorch's number for CUDA among the types of devices.
const CUDA: &str = "1";
/// Bounds the memory for allocators, whatever the trace says.
const MAX_POOLS: usize = 1 << 10;

pub const WITHOUT_ADDRESSES: &str =
    "the trace's [memory] events are an old PyTorch's, with no addresses to follow tensors by";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Allocated,
    Freed,
    Refused,
}

/// An event of the caching allocator.
pub struct MemoryEvent {
    pub time: i64,
    address: u64,
    bytes: u64,
    pool: PoolState,
    device: u32,
    /// An index into [`Events::threads`](super::events::Events::threads).
    pub thread: u16,
    pub change: Change,
}

impl MemoryEvent {
    pub fn is_on_gpu(event: &Event<'_>) -> bool {
        event.device_type.0.trim_matches('"') == CUDA
    }

    /// `None` if a needed field is missing.
    pub fn new(event: &Event<'_>, thread: u16, is_refusal: bool) -> Option<Self> {
        let bytes: i64 = event.bytes.number()?;
        let change = match bytes {
            _ if is_refusal => Change::Refused,
            ..0 => Change::Freed,
            _ => Change::Allocated,
        };
        Some(Self {
            time: event.start.nanoseconds()?,
            address: if is_refusal { 0 } else { event.address.number()? },
            bytes: bytes.unsigned_abs(),
            pool: PoolState {
                allocated: event.allocated.number()?,
                reserved: event.reserved.number()?,
            },
            device: event.device.number()?,
            thread,
            change,
        })
    }
}

#[derive(Default)]
pub struct Tensors {
    /// By the process's key and the GPU.
    builders: BTreeMap<(u32, u32), TensorBuilder>,
}

impl Tensors {
    /// Takes the events in the order of time.
    pub fn add(&mut self, event: &MemoryEvent, process: u32, site: Site, is_by_backward: bool) {
        let &MemoryEvent { time, address, bytes, pool, device, .. } = event;
        if self.builders.len() >= MAX_POOLS && !self.builders.contains_key(&(process, device)) {
            return;
        }
        let builder = self.builders.entry((process, device));
        let builder = builder.or_insert_with(|| TensorBuilder::new(process, device));
        let tensor = TensorEvent { time: time as u64, address, bytes, pool };
        match event.change {
            Change::Allocated => builder.allocated(tensor, site),
            Change::Freed => builder.freed(tensor, is_by_backward),
            Change::Refused => builder.refused(tensor, site),
        }
    }

    /// Call before each checkpoint.
    pub fn deliver(&mut self, time: u64, is_last: bool, deliver: &mut impl FnMut(Record)) {
        for builder in self.builders.values_mut() {
            match is_last {
                true => builder.settle(time),
                false => builder.advance(time),
            }
            builder.records.drain(..).for_each(&mut *deliver);
        }
    }
}
