//! What each call adds to the work queued on the GPU or proves done, and whether it may wait for that.

use super::{
    call::OpenCall,
    captures::{DEFAULT_STREAM, Stream},
    gpu_queue::{GpuQueue, StreamId},
};
use crate::{
    capture::host::environment::read_variables,
    probes::{self, Arguments, Backlog, Export, Role, Scope, Waits},
    recording::{Activity, Direction, HostMemory},
};

/// A larger upload that is staged has all but ended when its call returns.
const LARGEST_QUEUED_UPLOAD: u64 = 64 << 10;

/// What the process's other state says of a call that is starting.
pub struct CallContext {
    pub tid: u32,
    /// As [`StreamId::context`].
    pub context: Option<u32>,
    /// Whether the process was watched since before it started CUDA.
    pub is_whole: bool,
    /// Whether it launches a kernel that may have to be loaded first.
    pub is_first_launch: bool,
}

#[derive(Default)]
pub struct QueueModel {
    pub queue: GpuQueue,
    /// Whether the process has had the driver call it back.
    pub has_host_callbacks: bool,
    /// `None` until its variables have been read.
    has_blocking_launches: Option<bool>,
}

impl QueueModel {
    /// Whether a call that is starting may wait for the GPU.
    pub fn waits_of(&mut self, call: &OpenCall, arguments: &Arguments, at: CallContext) -> Waits {
        let role = call.export.function.role;
        let stream = stream_id(arguments.stream, call.export, at.context, at.tid);
        let backlog = match role.activity() {
            Some(Activity::Launch) if self.has_blocking_launches(at.tid) => Backlog::Long,
            _ => self.queue.backlog(stream, at.is_whole),
        };
        let waits = role.waits_behind(backlog, &call.detail);
        match role {
            Role::LaunchKernel if waits != Waits::Never && at.is_first_launch => Waits::LOADING,
            Role::LaunchGraph => {
                waits.allowing(self.queue.replay_time(arguments.subject.unwrap_or(0)))
            }
            _ => waits,
        }
    }

    /// For a call that has returned at `time`. `context` is as [`StreamId::context`].
    pub fn returned(
        &mut self,
        call: &OpenCall,
        arguments: &Arguments,
        context: Option<u32>,
        tid: u32,
        time: u64,
    ) {
        let OpenCall { export, detail, start, .. } = *call;
        let is_captured =
            call.place.as_ref().is_some_and(|(site, _)| site.activity == Activity::Captured);
        if detail.status != 0 || is_captured {
            return;
        }
        let stream = stream_id(arguments.stream, export, context, tid);
        let is_large = detail.bytes > Some(LARGEST_QUEUED_UPLOAD);
        let is_pageable = detail.host() == HostMemory::Pageable;
        let is_download = detail.direction() == Direction::DeviceToHost;
        match (export.function.role, arguments.subject) {
            (Role::Copy(waits), _) if is_download && (is_pageable || waits == Waits::Always) => {
                self.queue.stream_done(stream, start);
            }
            (Role::Copy(_), _) if is_large && is_pageable && probes::is_staged_upload(&detail) => {}
            (Role::LaunchKernel, _) => {
                let is_slow = Role::LaunchKernel.waits().is_wait_after(time.saturating_sub(start));
                self.queue.queued(stream, start, call.stands_for, is_slow.into());
            }
            (Role::Copy(_) | Role::Set(_), _) => {
                self.queue.queued(stream, start, call.stands_for, 0);
                let bytes = detail.bytes.map(|bytes| bytes.saturating_mul(call.stands_for));
                self.queue.queued_uncounted(start, bytes.map(probes::longest_copy_time));
            }
            (Role::LaunchGraph, graph) => {
                self.queue.replayed(stream, graph.unwrap_or(0), start, time);
            }
            (Role::HostCallback, _) => {
                self.has_host_callbacks = true;
                self.queue.queued_uncounted(start, None);
            }
            (Role::RecordEvent, Some(event)) => self.queue.recorded_event(event, stream, start),
            (Role::AwaitEvent, Some(event)) => self.queue.awaited_event(event, stream, start),
            (Role::Synchronize | Role::Query, subject) => match export.function.scope() {
                Some(Scope::Context) => self.queue.context_done(stream.context, start),
                Some(Scope::Stream) => {
                    if let Some(handle) = arguments.stream.or(subject) {
                        let stream = stream_id(Some(handle), export, context, tid);
                        self.queue.stream_done(stream, start);
                    }
                }
                _ => subject.into_iter().for_each(|event| self.queue.event_done(event)),
            },
            _ => {}
        }
    }

    /// Whether each launch waits for its own kernel.
    fn has_blocking_launches(&mut self, tid: u32) -> bool {
        *self.has_blocking_launches.get_or_insert_with(|| {
            read_variables(tid, ["CUDA_LAUNCH_BLOCKING"])
                .is_ok_and(|variables| variables.values[0].as_deref() == Some("1"))
        })
    }
}

fn stream_id(handle: Option<u64>, export: Export, context: Option<u32>, tid: u32) -> StreamId {
    StreamId { context, key: Stream::key(handle.or(Some(DEFAULT_STREAM)), export, tid) }
}
