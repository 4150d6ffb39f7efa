//! Pairs the entries and returns of driver calls, in all of the job's processes.

use gpuprof_common::events::{Call, ContentsHead, Return};
use rustc_hash::FxHashMap;

use super::{
    call::{CallEntry, OpenCall, ThreadCalls},
    captures::{GraphCaptures, Stream},
    ioctls,
    kernels::Kernels,
    queueing::CallContext,
    record_context::RecordContext,
    state::DriverState,
};
use crate::{
    capture::{
        processes::ThreadRef,
        sink::RecordBuffer,
        symbolize::{ResolvedSample, call_stack},
    },
    cuda::{self, Stubs, ioctl_structs::Outcome},
    native::Task,
    probes::{Export, Pointee, Role, Waits},
    recording::{Activity, Detail, Device, DeviceReading, LossCause, MemoryKind, Site},
};

/// Those whose call was dropped are never claimed.
const MAX_POINTEES: usize = 8;

/// What this stage takes as a call starts.
pub struct CallEvent<'a> {
    pub thread: ThreadRef,
    pub time: u64,
    pub raw: &'a Call,
    pub export: Export,
    /// `None` for a function whose callers do not matter.
    pub sample: Option<&'a ResolvedSample>,
    /// When the thread made its last launch that was skipped.
    pub last_skipped_launch: u64,
    /// Up to this time it may have made launches that no probe counted.
    pub launches_unseen_until: u64,
}

pub enum EntryOutcome {
    /// It was called by the probed function at this address, and is a part of that call.
    Nested {
        outer: u64,
    },
    /// It gets no line in the recording.
    Unlisted,
    Listed(CallEntry),
}

/// Whether a process has had the driver call it back.
pub enum HostCallbacks {
    Seen,
    Never,
    /// None was seen, but it used CUDA before the attach.
    Unknown,
}

#[derive(Default)]
pub struct Driver {
    /// Names kernels that were looked up before the attach.
    pub stubs: Stubs,
    /// Whether returns have no probes, so that no allocation is seen.
    pub misses_returns: bool,
    /// By PID.
    processes: FxHashMap<u32, DriverState>,
    threads: FxHashMap<Task, ThreadCalls>,
    /// The first part of the kernel driver's version, once NVML has told it.
    branch: Option<u32>,
}

impl Driver {
    /// The process has no state in the driver yet, so all of that will be seen.
    pub fn starts_empty(&mut self, pid: u32) {
        self.processes.entry(pid).or_default().is_whole = true;
    }

    pub fn end_thread(&mut self, task: Task) {
        self.threads.remove(&task);
    }

    pub fn end_process(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    /// Takes a copy of what an argument of the thread's next event points to.
    pub fn add_pointee(&mut self, task: Task, head: &ContentsHead, bytes: &[u8]) {
        let pointees = &mut self.threads.entry(task).or_default().pointees;
        pointees.truncate(MAX_POINTEES);
        let pointee =
            Pointee { capture: head.capture, argument: head.argument, bytes: bytes.into() };
        pointees.insert(0, pointee);
    }

    /// For an event that this stage does not get.
    pub fn take_pointees(&mut self, task: Task) -> Vec<Pointee> {
        let calls = self.threads.get_mut(&task);
        calls.map(|calls| std::mem::take(&mut calls.pointees)).unwrap_or_default()
    }

    pub fn called(&mut self, event: CallEvent<'_>) -> EntryOutcome {
        let CallEvent { thread: ThreadRef { task, key, .. }, raw, export, sample, .. } = event;
        let state = self.processes.entry(task.pid).or_default();
        let calls = self.threads.entry(task).or_default();
        let pointees = std::mem::take(&mut calls.pointees);
        let sp = raw.stack_event.registers.sp;
        state.queueing.queue.skipped_launch(event.last_skipped_launch);
        state.queueing.queue.unseen_until(event.launches_unseen_until);

        // One exported function may call another, which is still one call of the user's.
        let is_inside = |outer: &&OpenCall| {
            let stacks = outer.place.as_ref().zip(sample);
            let stacks = stacks.filter(|(_, sample)| sample.python.damage.is_none());
            sp <= outer.sp && stacks.is_none_or(|((_, outer), inner)| *outer == inner.python.stack)
        };
        if let Some(outer) = calls.open.as_ref().filter(is_inside) {
            return EntryOutcome::Nested { outer: outer.ip };
        }

        let role = export.function.role;
        let arguments = export.read(&raw.arguments, &pointees, false);
        let (direction, host) =
            state.memory.describe(&arguments.copies, state.is_whole && !self.misses_returns);
        let detail = Detail {
            context: calls.context(),
            grid: arguments.grid,
            block: arguments.block,
            bytes: arguments.bytes,
            direction: direction.into(),
            host: host.into(),
            status: 0,
            stream: Stream::key(arguments.stream, export, task.tid),
        };
        let call = calls.open.insert(OpenCall {
            export,
            values: raw.arguments,
            pointees,
            ip: raw.stack_event.registers.ip,
            sp,
            start: event.time,
            stands_for: 1 + 2 * u64::from(raw.stack_event.block_position.earlier),
            place: None,
            detail,
            new_context_on: None,
            has_ended_context: false,
        });
        let Some((activity, sample)) = role.activity().zip(sample) else {
            return EntryOutcome::Unlisted;
        };

        let handle = arguments.subject.unwrap_or(0);
        let is_launch = role == Role::LaunchKernel;
        let stream = Stream::new(arguments.stream, export, task.tid);
        let is_captured = role != Role::Synchronize && state.captures.holds(stream);
        let (activity, waits) = if is_captured {
            (Activity::Captured, Waits::Never)
        } else {
            let circumstances = CallContext {
                tid: task.tid,
                context: state.context_among_several(detail.context),
                is_whole: state.is_whole,
                is_first_launch: is_launch && state.kernels.is_first_launch(handle),
            };
            (activity, state.queueing.waits_of(call, &arguments, circumstances))
        };
        let name = export.function.name;
        let mut stack = call_stack(&sample.full.stack, name);
        if is_launch {
            let by_stack = || Some(self.stubs.kernel(sample.full.kernel.as_ref()?));
            let kernel = state.kernels.frame(handle).or_else(by_stack);
            stack = stack.push(kernel.unwrap_or_else(|| cuda::unnamed(None)));
        }
        let site = Site { thread: key, stack, activity };
        call.place = Some((site.clone(), sample.python.stack.clone()));
        let is_kernel_launch = is_launch && !is_captured;
        EntryOutcome::Listed(CallEntry { name, site, waits, is_kernel_launch, detail, handle })
    }

    /// Takes the return of some probed function. Returns whether that ends the thread's open call.
    pub fn ends_open_call(&mut self, task: Task, event: &Return) -> bool {
        let Some(calls) = self.threads.get_mut(&task) else { return false };
        let pointees = std::mem::take(&mut calls.pointees);
        let Some(open) = calls.open.as_mut().filter(|open| event.sp >= open.sp) else {
            return false;
        };
        // A call that fails has filled nothing in.
        open.pointees.splice(..0, pointees.into_iter().filter(|_| event.value as u32 == 0));
        true
    }

    /// Ends the thread's open call. `status` is `None` where the return is not probed. For a call that
    /// is listed, this returns what is now known of it.
    pub fn finish_call(
        &mut self,
        thread: ThreadRef,
        status: Option<u32>,
        time: u64,
        sink: &mut RecordBuffer,
    ) -> Option<Detail> {
        let Task { pid, tid } = thread.task;
        let state = self.processes.get_mut(&pid)?;
        let calls = self.threads.get_mut(&thread.task)?;
        let mut call = calls.open.take()?;
        let arguments = call.export.read(&call.values, &call.pointees, status == Some(0));
        if arguments.is_incomplete && status == Some(0) {
            sink.lose(LossCause::ArgumentsUnread, 1);
        }
        call.detail.status = status.unwrap_or(0);
        call.detail.bytes = arguments.bytes;

        let mut log = RecordContext { process: thread.process_key, time, sink };
        state.apply(&mut call, &arguments, calls, tid, &mut log);
        let context = state.context_among_several(call.detail.context);
        state.queueing.returned(&call, &arguments, context, tid, time);
        call.place.map(|_| call.detail)
    }

    /// The call that the thread is returning from, if that allocates from one of the driver's pools.
    pub fn open_pooled_allocation(&self, task: Task) -> Option<&Site> {
        let call = self.threads.get(&task)?.open.as_ref()?;
        let (site, _) = call.place.as_ref()?;
        (call.export.function.role == Role::Allocate(MemoryKind::Pooled)).then_some(site)
    }

    /// `request` is `None` for one whose arguments have no known layout.
    pub fn ioctl_started(&mut self, task: Task, request: Option<(u32, Site)>) {
        self.threads.entry(task).or_default().ioctl = request;
    }

    pub fn ioctl_done(
        &mut self,
        thread: ThreadRef,
        result: i64,
        time: u64,
        sink: &mut RecordBuffer,
    ) -> Option<Outcome> {
        let calls = self.threads.entry(thread.task).or_default();
        let ioctl = calls.ioctl.take();
        let pointees = std::mem::take(&mut calls.pointees);
        let read = |&(request, _): &_| Outcome::read(request, self.branch, &pointees);
        let outcome = Outcome::refused(result).or_else(|| ioctl.as_ref().and_then(read));
        if let Some(ioctl) = ioctl {
            let state = self.processes.entry(thread.task.pid).or_default();
            let mut log = RecordContext { process: thread.process_key, time, sink };
            ioctls::apply(ioctl, outcome.as_ref(), calls.open.as_mut(), state, &mut log);
        }
        outcome
    }

    /// Some of the thread's events were dropped.
    pub fn lost_events(&mut self, task: Task, time: u64) {
        let state = self.processes.entry(task.pid).or_default();
        state.queueing.queue.unseen_until(time);
        let Some(calls) = self.threads.get_mut(&task) else { return };
        calls.ioctl = None;
        calls.open.take_if(|open| !open.export.function.role.is_bookkeeping());
        if state.contexts.count() > 1 {
            calls.contexts.clear();
        }
    }

    /// Some call that makes or ends a handle was dropped, so any handle may have a new meaning.
    pub fn lost_bookkeeping(&mut self) {
        for state in self.processes.values_mut() {
            state.is_whole = false;
            state.kernels = Kernels::default();
            state.captures = GraphCaptures::default();
        }
        self.threads.values_mut().for_each(|calls| calls.open = None);
    }

    /// The driver's version says how to read some ioctls.
    pub fn add_device(&mut self, device: &Device) {
        let branch = device.driver.split('.').next().and_then(|number| number.parse().ok());
        self.branch = branch.or(self.branch);
    }

    /// A GPU's load may prove some of the process's work done.
    pub fn add_load(&mut self, pid: u32, reading: &DeviceReading) {
        let state = self.processes.entry(pid).or_default();
        state.queueing.queue.add_reading(reading, &state.gpus);
    }

    pub fn seen_on_gpu(&mut self, pid: u32, device: u32) {
        self.processes.entry(pid).or_default().gpus.insert(device);
    }

    /// All that the process had queued by `time` is done.
    pub fn work_done(&mut self, pid: u32, time: u64) {
        self.processes.entry(pid).or_default().queueing.queue.context_done(None, time);
    }

    /// The threads that are inside a launch of a kernel.
    pub fn launching_threads(&self) -> Vec<Task> {
        let is_launch = |call: &OpenCall| call.export.function.role == Role::LaunchKernel;
        let threads = self.threads.iter();
        let launching = threads.filter(|(_, calls)| calls.open.as_ref().is_some_and(is_launch));
        launching.map(|(&task, _)| task).collect()
    }

    /// Whether any stream's work is going into a graph.
    pub fn is_capturing(&self) -> bool {
        self.processes.values().any(|state| state.captures.are_open())
    }

    pub fn is_capturing_in(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|state| state.captures.are_open())
    }

    pub fn host_callbacks(&self, pid: u32) -> HostCallbacks {
        match self.processes.get(&pid) {
            Some(state) if state.queueing.has_host_callbacks => HostCallbacks::Seen,
            Some(state) if state.is_whole => HostCallbacks::Never,
            _ => HostCallbacks::Unknown,
        }
    }

    /// Of the GPU that has this number in the process.
    pub fn uuid_of(&self, pid: u32, ordinal: u32) -> Option<String> {
        self.processes.get(&pid)?.contexts.uuid_of(ordinal).cloned()
    }
}
