//! Follows the caching allocator's tensors, and pauses that while it costs too much and tells nothing.
//!
//! Each allocation and free costs a trap, sent or not, so sampling them would save little and lose the
//! small tensors that leak. Instead all are sent. If that keeps a thread over the budget while memory is
//! steady, the peak has been seen, and the probes come off until the pool grows.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{memory_trend::MemoryTrend, tracker::HookEvent};
use crate::{
    capture::{driver::NewMemory, processes::ThreadRef, sink::RecordBuffer},
    frameworks::is_for_torch_allocator,
    probes::Hook,
    recording::{Activity, MemoryKind, PoolState, SECOND, Site, TensorBuilder, TensorEvent, Topic},
};

/// Memory must have been steady, and tensors too costly, for this long.
const PATIENCE: u64 = 2 * SECOND;
/// Each pause that the pool's growth cuts short multiplies that, so that a slow leak is seen whole.
const PATIENCE_FACTOR: u64 = 4;
const MAX_MULTIPLICATIONS: u32 = 2;
/// The job may have changed by then.
const LONGEST_PAUSE: u64 = 60 * SECOND;

/// A larger segment of the pool is made for one tensor, to within 2 MiB of its size.
const SHARED_SEGMENT: u64 = 20 << 20;

const PAUSED: &str = "the job made tensors too often for the budget, so they were not followed while \
    its pool did not grow; record with --budget off to follow them all";
const NO_HOOKS: &str = "PyTorch's tensors are missing: its cudaMallocAsync allocator does not report \
    them; --view gpu-memory has each as an allocation of the driver's";

/// A tensor for which the pool grew during a pause. It begins where the pool's new segment does.
struct UnseenTensor {
    pid: u32,
    time: u64,
    address: u64,
    bytes: u64,
    site: Site,
}

struct DeviceTensors {
    builder: TensorBuilder,
    trend: MemoryTrend,
    /// The pool's size at the last event.
    reserved: u64,
}

impl DeviceTensors {
    /// Accounts for the `unseen` tensors, by the first event since and the total before it.
    fn adopt(&mut self, unseen: Vec<UnseenTensor>, next: TensorEvent, allocated: u64) {
        let reserved = std::mem::replace(&mut self.reserved, next.pool.reserved);
        let smallest = unseen.iter().map(|tensor| tensor.bytes).min().unwrap_or(0);
        let total = unseen.iter().map(|tensor| tensor.bytes).fold(0, u64::saturating_add);
        // Without any one of them, no more than this could be allocated.
        let most_otherwise = self.trend.ceiling().saturating_add(total - smallest);
        if next.pool.reserved >= reserved.saturating_add(total) && allocated > most_otherwise {
            for UnseenTensor { address, bytes, site, .. } in unseen {
                self.builder.adopt(TensorEvent { address, bytes, ..next }, site, next, allocated);
            }
        } else if let Some(largest) = unseen.into_iter().max_by_key(|tensor| tensor.bytes) {
            self.add_spike(largest, reserved.min(next.pool.reserved), allocated);
        }
    }

    /// It may be gone, but was there for a moment, on top of what the job had both before and after.
    fn add_spike(&mut self, tensor: UnseenTensor, reserved: u64, allocated_after: u64) {
        let UnseenTensor { time, address, bytes, site, .. } = tensor;
        let allocated = self.trend.floor().min(allocated_after).saturating_add(bytes);
        if allocated > self.trend.ceiling().max(allocated_after) {
            let pool = PoolState { allocated, reserved: reserved.max(allocated) };
            let event = TensorEvent { time, address, bytes, pool };
            self.builder.adopt(event, site, event, allocated);
            self.builder.pause(time);
        }
    }
}

#[derive(Default)]
pub struct Tensors {
    /// By PID, and CUDA's number for the GPU.
    devices: FxHashMap<(u32, u32), DeviceTensors>,
    /// The PIDs of the processes whose pooled allocations have been looked at.
    with_pools: FxHashSet<u32>,
    /// While the probes are off, when to put them back.
    paused_until: Option<u64>,
    /// When there was last a reason to keep them on.
    last_needed: u64,
    /// When the last pause began, and how many in a row were cut short.
    last_pause: u64,
    short_pauses: u32,
    unseen: Vec<UnseenTensor>,
}

impl Tensors {
    pub fn hooked(&mut self, hooked: &HookEvent<'_>, sink: &mut RecordBuffer) {
        let HookEvent { thread, time, hook, ref arguments, sample, .. } = *hooked;
        // Some events are still on their way as the probes come off.
        let is_wanted = hook == Hook::OutOfMemory || self.paused_until.is_none();
        let Some(ordinal) = arguments.ordinal.filter(|_| is_wanted) else { return };
        let device =
            self.devices.entry((thread.task.pid, ordinal)).or_insert_with(|| DeviceTensors {
                builder: TensorBuilder::new(thread.process_key, ordinal),
                trend: MemoryTrend::default(),
                reserved: 0,
            });
        let size = arguments.bytes.unwrap_or(0) as i64;
        let pool @ PoolState { allocated, .. } = arguments.pool;
        let address = arguments.subject.unwrap_or(0);
        let event = TensorEvent { time, address, bytes: size.unsigned_abs(), pool };
        let site = || Site {
            thread: thread.key,
            stack: sample.map(|sample| sample.full.stack.clone()).unwrap_or_default(),
            activity: Activity::Allocate,
        };
        let unseen =
            Vec::from_iter(self.unseen.extract_if(.., |tensor| tensor.pid == thread.task.pid));
        let before = if hook == Hook::Tensor {
            allocated.saturating_add_signed(size.saturating_neg())
        } else {
            allocated
        };
        device.adopt(unseen, event, before);
        let builder = &mut device.builder;
        builder.is_capturing = hooked.is_capturing;
        match hook {
            Hook::OutOfMemory => builder.refused(event, site()),
            _ if size > 0 => builder.allocated(event, site()),
            _ => builder.freed(event, hooked.is_on_autograd_thread),
        }
        if self.paused_until.is_some() {
            builder.pause(time);
        }
        sink.append(&mut builder.records);
        if device.trend.rises(time, allocated) || hook == Hook::OutOfMemory {
            self.need(time);
        }
    }

    /// The process has asked the driver for memory.
    pub fn driver_allocated(
        &mut self,
        thread: ThreadRef,
        memory: NewMemory<'_>,
        time: u64,
        sink: &mut RecordBuffer,
    ) {
        if memory.kind == MemoryKind::Pooled {
            if self.with_pools.insert(thread.task.pid) && is_for_torch_allocator(&memory.site.stack)
            {
                sink.note_on(Topic::NoTensors, NO_HOOKS.into());
            }
        } else if is_for_torch_allocator(&memory.site.stack) {
            if let Some((address, bytes)) = memory.range
                && let Some((_, caller)) = memory.site.stack.split()
                && self.is_paused()
                && memory.kind == MemoryKind::Plain
                && bytes > SHARED_SEGMENT
            {
                let site = Site { stack: caller.clone(), ..memory.site.clone() };
                self.unseen.push(UnseenTensor { pid: thread.task.pid, time, address, bytes, site });
            }
            self.need(time);
        }
    }

    fn need(&mut self, time: u64) {
        self.last_needed = self.last_needed.max(time);
        self.paused_until = self.paused_until.map(|_| time);
    }

    /// Call at each review of the budget.
    pub fn review(&mut self, now: u64, is_too_costly: bool) {
        if !is_too_costly && !self.is_paused() {
            self.need(now);
        }
    }

    pub fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    /// Whether it is time to pause, or to resume.
    pub fn wants_change(&self, now: u64) -> bool {
        let patience = PATIENCE * PATIENCE_FACTOR.pow(self.short_pauses.min(MAX_MULTIPLICATIONS));
        now >= self.paused_until.unwrap_or(self.last_needed + patience)
    }

    pub fn pause(&mut self, time: u64, sink: &mut RecordBuffer) {
        self.paused_until = Some(time + LONGEST_PAUSE);
        self.last_pause = time;
        self.unseen.clear();
        for DeviceTensors { builder, .. } in self.devices.values_mut() {
            builder.pause(time);
            sink.append(&mut builder.records);
        }
        sink.note_on(Topic::NoTensors, PAUSED.into());
    }

    pub fn resume(&mut self, time: u64) {
        let was_cut_short = time < self.last_pause + LONGEST_PAUSE;
        self.short_pauses = if was_cut_short { self.short_pauses + 1 } else { 0 };
        self.paused_until = None;
        self.need(time);
    }

    pub fn cannot_resume(&mut self, time: u64, error: &anyhow::Error, sink: &mut RecordBuffer) {
        self.paused_until = Some(time + LONGEST_PAUSE);
        sink.note(format!("tensors went unfollowed for longer than planned: {error:#}"));
    }

    pub fn lost_events(&mut self, pid: u32) {
        let own = self.devices.iter_mut().filter(|((owner, _), _)| *owner == pid);
        own.for_each(|(_, device)| device.builder.lost_events());
    }

    pub fn checkpoint(&mut self, now: u64, sink: &mut RecordBuffer) {
        for DeviceTensors { builder, .. } in self.devices.values_mut() {
            builder.advance(now);
            sink.append(&mut builder.records);
        }
    }

    /// Writes the last figures of one process, or of all.
    pub fn close(&mut self, pid: Option<u32>, time: u64, sink: &mut RecordBuffer) {
        self.with_pools.remove(&pid.unwrap_or(0));
        let ended = self.devices.extract_if(|(owner, _), _| pid.is_none_or(|pid| pid == *owner));
        for (_, DeviceTensors { mut builder, .. }) in ended {
            builder.settle(time);
            sink.append(&mut builder.records);
        }
    }
}
