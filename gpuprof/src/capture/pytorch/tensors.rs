//! Follows the caching allocator's tensors, every one of them.
//!
//! The budget does not thin them. Half of their cost is the probe's trap, which a skipped event pays
//! too, and nothing tells at its birth whether a small tensor is the one that will leak.

use anyhow::Result;
use gpuprof_common::{events::TensorDrops, specs::HUGE_TENSOR};
use rustc_hash::{FxHashMap, FxHashSet};

use super::tracker::HookEvent;
use crate::{
    capture::sink::RecordBuffer,
    frameworks::is_for_torch_allocator,
    probes::Hook,
    recording::{Activity, Site, Stack, TensorBuilder, TensorEvent, Topic},
};

const NO_HOOKS: &str = "PyTorch's tensors are missing: its cudaMallocAsync allocator does not report \
    them; --view gpu-memory has each as an allocation of the driver's";

#[derive(Default)]
pub struct Tensors {
    /// If so, only the allocator's refusals have a probe.
    pub are_left_out: bool,
    /// When events of any kind were last found dropped, until that has been reviewed.
    pub last_drop: Option<u64>,
    /// By PID, and CUDA's number for the GPU. The drops are as of its last event.
    devices: FxHashMap<(u32, u32), (TensorBuilder, TensorDrops)>,
    /// The PIDs of the processes whose pooled allocations have been looked at.
    with_pools: FxHashSet<u32>,
}

impl Tensors {
    pub fn hooked(&mut self, hooked: &HookEvent<'_>, sink: &mut RecordBuffer) {
        let HookEvent { thread, time, hook, ref arguments, sample, .. } = *hooked;
        let Some(ordinal) = arguments.ordinal else { return };
        let device = self.devices.entry((thread.task.pid, ordinal));
        let (builder, drops) = device.or_insert_with(|| {
            (TensorBuilder::new(thread.process_key, ordinal), hooked.tensor_drops)
        });
        if let Some(bytes) = lost_below(std::mem::replace(drops, hooked.tensor_drops), *drops) {
            builder.lost_events(bytes);
        }
        let size = arguments.bytes.unwrap_or(0) as i64;
        let address = arguments.subject.unwrap_or(0);
        let event = TensorEvent { time, address, bytes: size.unsigned_abs(), pool: arguments.pool };
        let site = || Site {
            thread: thread.key,
            stack: sample.map(|sample| sample.full.stack.clone()).unwrap_or_default(),
            activity: Activity::Allocate,
        };
        builder.is_capturing = hooked.is_capturing;
        builder.has_only_refusals = self.are_left_out;
        match hook {
            Hook::OutOfMemory => builder.refused(event, site()),
            _ if size > 0 => builder.allocated(event, site()),
            _ => builder.freed(event, hooked.is_on_autograd_thread),
        }
        sink.append(&mut builder.records);
    }

    /// Forgets what may have been freed unseen where no later event has shown the drops, as in a job
    /// that then hangs. All events up to `reached` must have been handled.
    pub fn review_drops(
        &mut self,
        reached: u64,
        drops_of: impl Fn(u32) -> Result<TensorDrops>,
        sink: &mut RecordBuffer,
    ) -> Result<()> {
        if self.last_drop.take_if(|time| *time <= reached).is_none() {
            return Ok(());
        }
        for (&(pid, _), (builder, drops)) in &mut self.devices {
            if let Some(bytes) = lost_below(*drops, drops_of(pid)?) {
                builder.lost_last_events(bytes, reached);
                sink.append(&mut builder.records);
            }
        }
        Ok(())
    }

    /// The process has asked one of the driver's pools for memory.
    pub fn pool_allocated(&mut self, pid: u32, stack: &Stack, sink: &mut RecordBuffer) {
        if self.with_pools.insert(pid) && is_for_torch_allocator(stack) {
            sink.note_on(Topic::NoTensors, NO_HOOKS.into());
        }
    }

    pub fn checkpoint(&mut self, now: u64, sink: &mut RecordBuffer) {
        for (builder, _) in self.devices.values_mut() {
            builder.advance(now);
            sink.append(&mut builder.records);
        }
    }

    /// Writes the last figures of one process, or of all.
    pub fn close(&mut self, pid: Option<u32>, time: u64, sink: &mut RecordBuffer) {
        self.with_pools.remove(&pid.unwrap_or(0));
        let ended = self.devices.extract_if(|(owner, _), _| pid.is_none_or(|pid| pid == *owner));
        for (_, (mut builder, _)) in ended {
            builder.settle(time);
            sink.append(&mut builder.records);
        }
    }
}

/// If events were dropped between two counts, the size that their tensors are known to be under.
fn lost_below(before: TensorDrops, after: TensorDrops) -> Option<u64> {
    (before != after).then_some(if before.huge == after.huge { HUGE_TENSOR } else { u64::MAX })
}
