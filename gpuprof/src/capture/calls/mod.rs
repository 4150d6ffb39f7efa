//! Follows a process's calls into the CUDA driver, and what they leave behind.

mod backward;
mod captures;
mod contexts;
mod effects;
mod ioctls;
mod kernels;
mod memory;
mod queueing;

use std::collections::BTreeSet;

use gpuprof_common::{
    events::{Call, ContentsHead, Return, flag},
    maps::Dropped,
};

use super::{
    bpf::Bpf,
    budget::{Class, SampleToken},
    gpu_queue::GpuQueue,
    job::Job,
    timeline::Entry,
};
use crate::{
    cuda::{self, Export, Pointee, Role, Waits},
    native::Task,
    recording::{Activity, Detail, LossCause, Site, Stack},
};

/// Those whose call was dropped are never claimed.
const MAX_POINTEES: usize = 8;

/// What the driver holds for one process, as far as we have seen.
#[derive(Default)]
pub struct DriverState {
    /// Whether we have seen all since the driver started, so that what we lack does not exist.
    pub is_whole: bool,
    /// NVML's numbers for the GPUs that it has shown the process on.
    pub gpus: BTreeSet<u32>,
    pub queue: GpuQueue,
    /// Whether it has had the driver call it back, as JAX does to learn that work is done.
    pub has_host_callbacks: bool,
    /// `None` until its variables have been read.
    has_blocking_launches: Option<bool>,
    kernels: kernels::Kernels,
    contexts: contexts::Contexts,
    memory: memory::Memory,
    captures: captures::Captures,
    backward: backward::Passes,
}

impl DriverState {
    /// Of the GPU that has this number in the process.
    pub fn uuid_of(&self, ordinal: u32) -> Option<String> {
        self.contexts.uuid_of(ordinal).cloned()
    }
}

/// Where one thread stands with the driver.
#[derive(Default)]
pub struct ThreadCalls {
    open: Option<OpenCall>,
    /// For the event that comes next.
    pointees: Vec<Pointee>,
    /// The request of the ioctl that it is in, and where that was made.
    ioctl: Option<(u32, Site)>,
    /// The keys of its stack of contexts, as far down as we know it. Zero is none.
    contexts: Vec<u32>,
    trade: Option<backward::ThreadRole>,
}

impl ThreadCalls {
    fn context(&self) -> u32 {
        self.contexts.last().copied().unwrap_or(0)
    }
}

struct OpenCall {
    export: Export,
    values: [u64; 9],
    pointees: Vec<Pointee>,
    ip: u64,
    sp: u64,
    start: u64,
    /// About how many calls it stands for: on average, as many are skipped after it as before.
    stands_for: u64,
    /// Its site and its Python stack, if it has a line in the recording.
    place: Option<(Site, Stack)>,
    detail: Detail,
    /// What its ioctls have shown: the GPU of a new context, and the end of one.
    new_context_on: Option<String>,
    has_ended_context: bool,
}

impl Job {
    pub(super) fn add_pointee(&mut self, task: Task, head: &ContentsHead, bytes: &[u8], time: u64) {
        let pointees = &mut self.thread(task, time).0.calls.pointees;
        pointees.truncate(MAX_POINTEES);
        pointees
            .insert(0, Pointee { peek: head.peek, argument: head.argument, bytes: bytes.into() });
    }

    pub(super) fn called(&mut self, task: Task, call: &Call, time: u64) {
        let point = &call.point;
        let ip = call.point.registers.ip;
        let sp = call.point.registers.sp;
        let pointees = std::mem::take(&mut self.thread(task, time).0.calls.pointees);
        let mapping = self.processes[&task.pid].mappings.find(ip);
        let export = mapping.and_then(|mapping| self.drivers.export_at(mapping, ip));
        let activity = export.and_then(|export| export.function.role.activity());
        let has_stacks = point.flags & flag::WITHOUT_STACKS == 0;
        let moment = (has_stacks || activity.is_some()).then(|| {
            let is_work = activity.is_some_and(|activity| activity != Activity::Query);
            self.moment_at_work(point, time, is_work)
        });
        let Some(export) = export else { return self.sink.lose(LossCause::UnknownFunction, 1) };

        let sees_returns = self.bpf.as_ref().is_some_and(Bpf::sees_returns);
        let probe_overhead = self.probe_overhead();
        let awaits_return = self.bpf.as_ref().is_some_and(|bpf| bpf.sees_return_of(export));
        let Some((driver, thread)) = self
            .processes
            .get_mut(&task.pid)
            .and_then(|process| Some((&mut process.driver, process.threads.get_mut(&task.tid)?)))
        else {
            return;
        };
        let timeline = &mut thread.timeline;
        let ticket = match activity == Some(Activity::Query) && timeline.is_polling() {
            true => SampleToken { key: ip, pick: point.pick },
            false => timeline.account.sent(ip, Class::Call(export), point, probe_overhead),
        };
        let last_skipped = self.clock.at_monotonic(point.skipped.last_launch);
        timeline.skipped_launch(last_skipped);
        driver.queue.skipped_launch(last_skipped);
        driver.queue.lost_sight_until(timeline.launches_unseen_until(time));
        // One exported function may call another, which is still one call of the user's.
        let is_inside = |outer: &OpenCall| {
            let stacks = outer.place.as_ref().zip(moment.as_ref());
            let stacks = stacks.filter(|(_, moment)| moment.python.damage.is_none());
            sp <= outer.sp && stacks.is_none_or(|((_, outer), inner)| *outer == inner.python.stack)
        };
        if let Some(outer) = thread.calls.open.as_ref().filter(|outer| is_inside(outer)) {
            thread.timeline.excuse(point.cost);
            return [outer.ip, ip]
                .into_iter()
                .for_each(|it| thread.timeline.account.never_thin(it));
        }

        let role = export.function.role;
        let arguments = export.read(&call.arguments, &pointees, false);
        let (direction, host) =
            driver.memory.describe(&arguments.copies, driver.is_whole && sees_returns);
        let detail = Detail {
            context: thread.calls.context(),
            grid: arguments.grid,
            block: arguments.block,
            bytes: arguments.bytes,
            direction: direction.into(),
            host: host.into(),
            status: 0,
            stream: captures::Stream::key(arguments.stream, export, task.tid),
        };
        let place = activity.zip(moment).map(|(activity, moment)| {
            let stream = captures::Stream::new(arguments.stream, export, task.tid);
            let is_captured = role != Role::Synchronize && driver.captures.holds(stream);
            let activity = if is_captured { Activity::Captured } else { activity };
            let handle = arguments.subject.unwrap_or(0);
            let waits = match activity {
                Activity::Captured => Waits::Never,
                _ => driver.waits_of(export, &arguments, &detail, task.tid),
            };
            let kernel = (role == Role::LaunchKernel).then(|| {
                let by_stack = || Some(self.stacks.stubs.kernel(moment.full.kernel.as_ref()?));
                let known = driver.kernels.frame(handle).or_else(by_stack);
                known.unwrap_or_else(|| cuda::unnamed(None))
            });
            let entry = Entry {
                name: export.function.name,
                activity,
                waits,
                kernel,
                detail,
                handle,
                ticket,
            };
            (thread.timeline.called(&moment, entry, &mut self.sink), moment.python.stack)
        });
        let site = place
            .as_ref()
            .map(|(site, _)| site)
            .filter(|site| self.kernel_times.is_some() && site.activity != Activity::Query)
            .cloned();
        thread.calls.open = Some(OpenCall {
            export,
            values: call.arguments,
            pointees,
            ip,
            sp,
            start: time,
            stands_for: 1 + 2 * u64::from(point.pick.earlier),
            place,
            detail,
            new_context_on: None,
            has_ended_context: false,
        });
        if let Some(site) = site
            && let Some(trail) = self.trail(task, site.activity == Activity::Launch)
        {
            trail.called(&site, time);
        }
        if !awaits_return {
            self.finish_call(task, None, time);
        }
    }

    pub(super) fn returned(&mut self, task: Task, event: &Return, time: u64) {
        let calls = &mut self.thread(task, time).0.calls;
        let pointees = std::mem::take(&mut calls.pointees);
        if let Some(open) = calls.open.as_mut().filter(|open| event.sp >= open.sp) {
            // A call that fails has filled nothing in.
            open.pointees.splice(..0, pointees.into_iter().filter(|_| event.value as u32 == 0));
            self.finish_call(task, Some(event.value as u32), time);
            if let Some(trail) = self.trail(task, false) {
                trail.returned(time, event.value as u32 == 0);
            }
        }
    }

    /// `status` is `None` where the return is not probed.
    fn finish_call(&mut self, task: Task, status: Option<u32>, time: u64) {
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        let Some(thread) = process.threads.get_mut(&task.tid) else { return };
        let Some(mut call) = thread.calls.open.take() else { return };
        let arguments = call.export.read(&call.values, &call.pointees, status == Some(0));
        if arguments.is_incomplete && status == Some(0) {
            self.sink.lose(LossCause::ArgumentsUnread, 1);
        }
        (call.detail.status, call.detail.bytes) = (status.unwrap_or(0), arguments.bytes);

        let mut books =
            effects::RecordContext { process: process.record.key, time, sink: &mut self.sink };
        process.driver.apply(&mut call, &arguments, &mut thread.calls, task.tid, &mut books);
        process.driver.follow_queue(&call, &arguments, task.tid, time);
        if call.place.is_some() {
            thread.timeline.returned(time, call.detail, &mut self.sink);
        }
    }

    /// At the edge of a window, whose probes may never see these return.
    pub(super) fn end_open_launches(&mut self, time: u64) {
        for task in self.tasks() {
            let (thread, _) = self.thread(task, time);
            let end = thread.known_until(time);
            let open = thread.calls.open.as_ref();
            if open.is_some_and(|call| call.export.function.role == Role::LaunchKernel) {
                self.finish_call(task, None, end);
            }
        }
    }

    pub(super) fn is_capturing(&self) -> bool {
        self.processes.values().any(|process| process.driver.captures.are_open())
    }

    /// Some of the thread's events were dropped.
    pub(super) fn doubt_calls(&mut self, task: Task, time: u64) {
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        let Some(thread) = process.threads.get_mut(&task.tid) else { return };
        process.driver.queue.lost_sight_until(time);
        thread.calls.ioctl = None;
        thread.calls.open.take_if(|open| !open.export.function.role.is_bookkeeping());
        if process.driver.contexts.count() > 1 {
            thread.calls.contexts.clear();
        }

        let bpf = self.bpf.as_mut().filter(|_| process.record.has_driver);
        let lost = bpf.and_then(|bpf| bpf.take_dropped(Dropped::Bookkeeping).ok()).unwrap_or(0);
        self.sink.lose(LossCause::Bookkeeping, lost);
        // Any handle may have been given a new meaning meanwhile.
        for process in self.processes.values_mut().filter(|_| lost > 0) {
            process.driver.is_whole = false;
            (process.driver.kernels, process.driver.captures) = Default::default();
            process.threads.values_mut().for_each(|thread| thread.calls.open = None);
        }
    }
}
