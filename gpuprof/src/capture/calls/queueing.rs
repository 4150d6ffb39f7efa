//! What each call adds to the work queued on the GPU or proves done, and whether it may wait for that.

use super::{
    DriverState, OpenCall,
    captures::{DEFAULT_STREAM, Stream},
};
use crate::{
    capture::{environment::read_variables, gpu_queue::StreamId},
    cuda::{self, Arguments, Backlog, Export, Role, Waits},
    recording::{Activity, Detail, Direction, HostMemory},
};

/// A larger upload that is staged has all but ended when its call returns.
const LARGEST_QUEUED_UPLOAD: u64 = 64 << 10;

impl DriverState {
    /// For a call that the thread `tid` is starting.
    pub(super) fn waits_of(
        &mut self,
        export: Export,
        arguments: &Arguments,
        detail: &Detail,
        tid: u32,
    ) -> Waits {
        let role = export.function.role;
        let handle = arguments.subject.unwrap_or(0);
        let stream = self.stream_id(arguments.stream, export, detail.context, tid);
        let backlog = match role.activity() {
            Some(Activity::Launch) if self.has_blocking_launches(tid) => Backlog::Long,
            _ => self.queue.backlog(stream, self.is_whole),
        };
        let waits = role.waits_behind(backlog, detail);
        match role {
            Role::LaunchKernel if waits != Waits::Never && self.kernels.is_first_launch(handle) => {
                Waits::LOADING
            }
            Role::LaunchGraph => waits.allowing(self.queue.replay_time(handle)),
            _ => waits,
        }
    }

    /// For a call that has returned at `time`.
    pub(super) fn follow_queue(
        &mut self,
        call: &OpenCall,
        arguments: &Arguments,
        tid: u32,
        time: u64,
    ) {
        let OpenCall { export, detail, start, .. } = *call;
        let is_captured =
            call.place.as_ref().is_some_and(|(site, _)| site.activity == Activity::Captured);
        if detail.status != 0 || is_captured {
            return;
        }
        let stream = self.stream_id(arguments.stream, export, detail.context, tid);
        let is_large = detail.bytes > Some(LARGEST_QUEUED_UPLOAD);
        let is_pageable = detail.host() == HostMemory::Pageable;
        let is_download = detail.direction() == Direction::DeviceToHost;
        match (export.function.role, arguments.subject) {
            (Role::Copy(waits), _) if is_download && (is_pageable || waits == Waits::Always) => {
                self.queue.stream_done(stream, start);
            }
            (Role::Copy(_), _) if is_large && is_pageable && cuda::is_staged_upload(&detail) => {}
            (Role::LaunchKernel, _) => {
                let is_slow = Role::LaunchKernel.waits().is_wait_after(time.saturating_sub(start));
                self.queue.queued(stream, start, call.stands_for, is_slow.into());
            }
            (Role::Copy(_) | Role::Set(_), _) => {
                self.queue.queued(stream, start, call.stands_for, 0);
                let bytes = detail.bytes.map(|bytes| bytes.saturating_mul(call.stands_for));
                self.queue.queued_uncounted(start, bytes.map(cuda::longest_copy_time));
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
            (Role::Synchronize | Role::Query, subject) => match export.function.name {
                "cuCtxSynchronize" => self.queue.context_done(stream.context, start),
                "cuStreamSynchronize" | "cuStreamQuery" => {
                    if let Some(handle) = arguments.stream.or(subject) {
                        let stream = self.stream_id(Some(handle), export, detail.context, tid);
                        self.queue.stream_done(stream, start);
                    }
                }
                _ => subject.into_iter().for_each(|event| self.queue.event_done(event)),
            },
            _ => {}
        }
    }

    fn stream_id(&self, handle: Option<u64>, export: Export, context: u32, tid: u32) -> StreamId {
        // After an attach, some threads' contexts are known and others' are not.
        let context = (self.contexts.count() > 1 || self.gpus.len() > 1).then_some(context);
        StreamId { context, key: Stream::key(handle.or(Some(DEFAULT_STREAM)), export, tid) }
    }

    /// Whether each launch waits for its own kernel.
    fn has_blocking_launches(&mut self, tid: u32) -> bool {
        *self.has_blocking_launches.get_or_insert_with(|| {
            read_variables(tid, ["CUDA_LAUNCH_BLOCKING"])
                .is_ok_and(|variables| variables.values[0].as_deref() == Some("1"))
        })
    }
}
