//! Takes each of a thread's events through the stages, in order.

use gpuprof_common::{
    events::{Call, Ioctl, Return, StackEvent, flag, kind},
    thinning::key_of_ioctl,
};

use super::probes::Probes;
use crate::{
    capture::{
        bpf::{Bpf, Step},
        cupti::Cupti,
        driver::{CallEvent, Driver, EntryOutcome, is_bookkeeping_ioctl},
        overhead::{Class, Edge, Overhead, Policy},
        processes::{Process, Processes, ThreadRef},
        pytorch::{HookEvent, PyTorch},
        sink::RecordBuffer,
        symbolize::{
            BackwardPasses, ResolvedSample, RunState, Symbolizer, ThreadState, call_stack, observe,
        },
        threads::{SampleToken, Threads, why_asleep},
    },
    clock::Clock,
    cuda,
    native::{Task, TurnCounter},
    probes::{Export, Hook, Role},
    recording::{Activity, LossCause, MILLISECOND, Site},
    text,
};

/// A thread that has been off the CPU this long, with that event skipped, may never come back.
const LONG_ABSENCE: u64 = 20 * MILLISECOND;

/// Whose event it is, and when it happened.
pub struct EventContext<'a> {
    pub process: &'a mut Process,
    pub thread: ThreadRef,
    pub time: u64,
    pub probes: &'a mut Probes,
}

pub struct Pipeline {
    clock: Clock,
    pub symbolizer: Symbolizer,
    backward: BackwardPasses,
    pub overhead: Overhead,
    pub driver: Driver,
    pub threads: Threads,
    pub pytorch: PyTorch,
    /// `None` without `--kernel-times`.
    pub cupti: Option<Cupti>,
    pub sink: RecordBuffer,
}

impl Pipeline {
    /// `budget` is the share of each thread's time that gpuprof may take, if there is a limit.
    pub fn new(clock: Clock, budget: Option<f64>) -> Self {
        Self {
            clock,
            symbolizer: Symbolizer::default(),
            backward: BackwardPasses::default(),
            overhead: Overhead::new(clock, budget),
            driver: Driver::default(),
            threads: Threads::default(),
            pytorch: PyTorch::default(),
            cupti: None,
            sink: RecordBuffer::default(),
        }
    }

    pub fn handle(&mut self, step: Step<'_>, at: &mut EventContext<'_>) {
        let task = at.thread.task;
        match step {
            Step::Sample(stack_event) => self.sampled(stack_event, at),
            Step::LeftCpu(stack_event) => self.left_cpu(stack_event, at),
            Step::Woken => self.threads.of(task).timeline.woken(at.time, &mut self.sink),
            Step::Resumed => {
                self.backward.resumed(task, || self.overhead.of(task).is_thinned());
                self.threads.of(task).timeline.resumed(at.time, &mut self.sink);
            }
            Step::Signalled => at.process.signalled(task.tid, at.time, &mut self.sink),
            Step::Call(call) => self.called(call, at),
            Step::Return(done) => self.returned(done, at),
            Step::Ioctl(ioctl) => self.ioctl_started(ioctl, at),
            Step::IoctlDone(done) => {
                let sink = &mut self.sink;
                let outcome = self.driver.ioctl_done(at.thread, done.value as i64, at.time, sink);
                self.threads.of(task).timeline.ioctl_done(at.time, outcome.as_ref());
            }
        }
        self.record_completed(task);
    }

    fn called(&mut self, raw: &Call, at: &mut EventContext<'_>) {
        let task = at.thread.task;
        let stack_event = &raw.stack_event;
        let ip = stack_event.registers.ip;
        let mapping = at.process.mappings.find(ip);
        let export = mapping.and_then(|mapping| at.probes.files.export_at(mapping, ip));
        if let Some(export) = export
            && let Some(hook) = export.function.role.hook()
        {
            return self.hooked(raw, export, hook, at);
        }
        let activity = export.and_then(|export| export.function.role.activity());
        let is_enclosing = export.is_some_and(|export| export.function.role == Role::Enclosing);
        let state = match activity {
            Some(activity) if activity != Activity::Query && !is_enclosing => {
                ThreadState::DriverWork
            }
            _ => ThreadState::Running,
        };
        let has_stacks = stack_event.flags & flag::WITHOUT_STACKS == 0 || activity.is_some();
        let sample = has_stacks.then(|| self.resolve_awake(stack_event, state, at));
        let Some(export) = export else {
            self.driver.take_pointees(task);
            return self.sink.lose(LossCause::UnknownFunction, 1);
        };

        let thread = self.threads.of(task);
        let overhead = self.overhead.of(task);
        // Slowing a loop of queries costs the job nothing.
        if activity != Some(Activity::Query) || !thread.timeline.is_polling() {
            overhead.sent(ip, Class::Call(export), stack_event, at.probes.bpf.probe_overhead);
        }
        let sees_return = at.probes.bpf.sees_return_of(export);
        if let Some((activity, sample)) = activity.zip(sample.as_ref()).filter(|_| is_enclosing) {
            let stack = call_stack(&sample.full.stack, export.function.name);
            let site = Site { thread: at.thread.key, stack, activity };
            let sp = sees_return.then_some(stack_event.registers.sp);
            self.driver.take_pointees(task);
            return thread.enclosing_calls.called(site, sp, at.time, &mut self.sink);
        }

        let last_skipped_launch = self.clock.at_monotonic(stack_event.skipped.last_launch);
        thread.timeline.launches.skipped(last_skipped_launch);
        let entered = self.driver.called(CallEvent {
            thread: at.thread,
            time: at.time,
            raw,
            export,
            sample: sample.as_ref(),
            last_skipped_launch,
            launches_unseen_until: thread.timeline.launches.unseen_until(at.time),
        });
        match (entered, sample) {
            (EntryOutcome::Nested { outer }, _) => {
                thread.timeline.excuse(stack_event.cost);
                return [outer, ip].into_iter().for_each(|key| overhead.never_thin(key));
            }
            (EntryOutcome::Listed(entry), Some(sample)) => {
                if let Some(cupti) = &mut self.cupti {
                    cupti.called(at.process, task.tid, &entry.site, at.time);
                }
                if export.function.role == Role::LaunchGraph
                    && entry.site.activity == Activity::Launch
                {
                    self.pytorch.replayed(at.thread, entry.handle, at.time);
                }
                let token = SampleToken { key: ip, block_position: stack_event.block_position };
                thread.timeline.called(&sample, entry, token, &mut self.sink);
            }
            _ => {}
        }
        if !sees_return {
            self.finish_call(at.thread, None, at.time);
        }
    }

    fn hooked(&mut self, raw: &Call, export: Export, hook: Hook, at: &mut EventContext<'_>) {
        let task = at.thread.task;
        let stack_event = &raw.stack_event;
        let ip = stack_event.registers.ip;
        let class = Class::Hook(export);
        let probe_overhead = at.probes.bpf.probe_overhead;
        match hook {
            Hook::Tensor => self.overhead.sent_tensor(task, class, stack_event, probe_overhead),
            _ => self.overhead.of(task).sent(ip, class, stack_event, probe_overhead),
        }
        let pointees = self.driver.take_pointees(task);
        // A pass may make a tensor before it launches anything.
        let state =
            if hook == Hook::Tensor { ThreadState::DriverWork } else { ThreadState::Running };
        let has_stacks = stack_event.flags & flag::WITHOUT_STACKS == 0;
        let sample = has_stacks.then(|| self.resolve_awake(stack_event, state, at));
        let last_skipped_launch = self.clock.at_monotonic(stack_event.skipped.last_launch);
        let last_driver_call = self.threads.of(task).timeline.last_driver_call(at.time);
        let event = HookEvent {
            thread: at.thread,
            time: at.time,
            hook,
            arguments: export.read(&raw.arguments, &pointees, false),
            sample: sample.as_ref(),
            stack_id: stack_event.stack,
            is_on_autograd_thread: self.backward.is_autograd_thread(task),
            is_capturing: self.driver.is_capturing_in(task.pid),
            last_driver_call: last_driver_call.map(|time| time.max(last_skipped_launch)),
            tensor_drops: bytemuck::must_cast(raw.arguments[Call::TENSOR_DROPS]),
        };
        self.pytorch.hooked(event, &mut self.sink);
    }

    fn returned(&mut self, event: &Return, at: &mut EventContext<'_>) {
        let task = at.thread.task;
        if self.driver.ends_open_call(task, event) {
            let status = event.value as u32;
            if let Some(site) = self.driver.open_pooled_allocation(task) {
                self.pytorch.tensors.pool_allocated(task.pid, &site.stack, &mut self.sink);
            }
            self.finish_call(at.thread, Some(status), at.time);
            if let Some(cupti) = &mut self.cupti {
                cupti.returned(at.process, task.tid, status == 0, at.time);
            }
        }
        self.threads.of(task).enclosing_calls.returned(event.sp, at.time, &mut self.sink);
    }

    fn finish_call(&mut self, thread: ThreadRef, status: Option<u32>, time: u64) {
        if let Some(detail) = self.driver.finish_call(thread, status, time, &mut self.sink) {
            self.threads.of(thread.task).timeline.returned(time, detail, &mut self.sink);
        }
    }

    /// Passes on the calls that have ended in the thread's timeline.
    pub fn record_completed(&mut self, task: Task) {
        for call in self.threads.of(task).timeline.completed.drain(..) {
            if self.overhead.has_budget() {
                self.overhead.of(task).completed(&call, &mut self.sink);
            }
            self.sink.add_call(call.site, call.detail, call.start, call.duration);
        }
    }

    fn sampled(&mut self, stack_event: &StackEvent, at: &mut EventContext<'_>) {
        let task = at.thread.task;
        let mut sample = self.resolve_awake(stack_event, ThreadState::Running, at);
        let overhead = self.overhead.of(task);
        overhead.sampled(stack_event);
        sample.skipped_call = overhead.skipped_call(stack_event, &sample);
        self.threads.of(task).timeline.sample(&sample, &mut self.sink);
        if let Some(cupti) = &mut self.cupti {
            cupti.sampled(at.process, task.tid, &sample, false);
        }
    }

    fn left_cpu(&mut self, stack_event: &StackEvent, at: &mut EventContext<'_>) {
        let task = at.thread.task;
        let (mut sample, why) = if stack_event.header.kind == kind::PREEMPTED {
            (self.resolve_awake(stack_event, ThreadState::Running, at), Activity::WaitingForCpu)
        } else {
            let mut sample = self.resolve(at.process, stack_event, at.time, &mut at.probes.bpf);
            let is_interruptible = stack_event.flags & flag::UNINTERRUPTIBLE == 0;
            let callbacks = || self.driver.host_callbacks(task.pid);
            let stack = &sample.full.stack;
            let why =
                why_asleep(&stack_event.registers, is_interruptible, stack, at.process, callbacks);
            self.link_backward(at.process, task, &mut sample, ThreadState::Asleep(why));
            (sample, why)
        };
        let overhead = self.overhead.of(task);
        let skipped = overhead.switched(stack_event, at.probes.bpf.probe_overhead);
        sample.skipped_call = overhead.skipped_call(stack_event, &sample);
        self.sink.cost.skipped_switches += skipped;
        let timeline = &mut self.threads.of(task).timeline;
        timeline.switched_out(&sample, why, stack_event.cpu_clock, skipped, &mut self.sink);
    }

    fn ioctl_started(&mut self, ioctl: &Ioctl, at: &mut EventContext<'_>) {
        let task = at.thread.task;
        let stack_event = &ioctl.stack_event;
        let sample = self.resolve_awake(stack_event, ThreadState::Running, at);
        let [descriptor, request] = stack_event.registers.arguments.map(|argument| argument as u32);
        let key = key_of_ioctl(descriptor, request);
        let overhead = self.overhead.of(task);
        overhead.sent(key, Class::Ioctl, stack_event, at.probes.bpf.probe_overhead);
        if is_bookkeeping_ioctl(request) {
            overhead.never_thin(key);
        }
        let file = text::from_c_buffer(&ioctl.file);
        let known = cuda::ioctl_name(&file, request).and_then(|name| {
            // A request that its file does not know has no layout, whatever its number.
            let is_known = !name.starts_with(&file);
            let token = SampleToken { key, block_position: stack_event.block_position };
            let timeline = &mut self.threads.of(task).timeline;
            let site = timeline.ioctl_started(&sample, name, token, &mut self.sink);
            is_known.then_some((request, site))
        });
        self.driver.ioctl_started(task, known);
    }

    pub fn resolve(
        &mut self,
        process: &Process,
        stack_event: &StackEvent,
        time: u64,
        bpf: &mut Bpf,
    ) -> ResolvedSample {
        let (mut sample, returns) = self.symbolizer.resolve(process, stack_event, time);
        let task = Task { pid: stack_event.header.pid, tid: stack_event.header.tid };
        self.pytorch.add_ranges(task, &mut sample.full.stack);
        if let Some(returns) = returns {
            bpf.set_return_slots(stack_event.native_stack_id, returns);
        }
        sample
    }

    fn resolve_awake(
        &mut self,
        stack_event: &StackEvent,
        state: ThreadState,
        at: &mut EventContext<'_>,
    ) -> ResolvedSample {
        let mut sample = self.resolve(at.process, stack_event, at.time, &mut at.probes.bpf);
        self.link_backward(at.process, at.thread.task, &mut sample, state);
        sample
    }

    /// Puts the work of a backward pass under the line that asked for it.
    pub fn link_backward(
        &mut self,
        process: &Process,
        task: Task,
        sample: &mut ResolvedSample,
        state: ThreadState,
    ) {
        let is_idle = |other| self.threads.get(other).is_some_and(|other| other.timeline.is_idle());
        let own_stack = || {
            let mut stack = sample.python.with_modules.clone();
            self.pytorch.add_ranges(task, &mut stack);
            stack
        };
        if let Some(caller) =
            self.backward.caller_of(process, task, sample, state, is_idle, own_stack)
        {
            sample.full.stack = self.symbolizer.graft(caller, &sample.full.stack);
        }
    }

    /// Where a thread is, as seen from outside, and why it is asleep if it is. `None` if it has ended.
    pub fn observe(
        &mut self,
        process: &mut Process,
        task: Task,
        turns: Option<&TurnCounter>,
        time: u64,
    ) -> Option<(ResolvedSample, Option<Activity>)> {
        let seen = observe(process, task, turns)?;
        let mut sample = self.symbolizer.resolve_observed(process, task, &seen, time);
        self.pytorch.add_ranges(task, &mut sample.full.stack);
        let why = match seen.state {
            RunState::Running => None,
            RunState::Blocked => Some(Activity::Blocked),
            RunState::Asleep { registers, is_interruptible } => {
                let callbacks = || self.driver.host_callbacks(task.pid);
                Some(why_asleep(
                    &registers,
                    is_interruptible,
                    &sample.full.stack,
                    process,
                    callbacks,
                ))
            }
        };
        Some((sample, why))
    }

    pub fn start_thread(&mut self, thread: ThreadRef, time: u64, was_running_before: bool) {
        self.threads.start(thread, time, was_running_before);
        self.overhead.start_thread(thread.task, time);
    }

    /// Records all that is open in a thread, as it or the recording ends.
    pub fn close_thread(&mut self, task: Task, time: u64) {
        let thread = self.threads.of(task);
        thread.close(time, &mut self.sink);
        let on_cpu = thread.timeline.on_cpu_at(time);
        self.record_completed(task);
        self.overhead.of(task).close(time, on_cpu, &mut self.sink);
    }

    pub fn end_thread(&mut self, task: Task, time: u64) {
        self.close_thread(task, time);
        self.symbolizer.end_thread(task);
        self.backward.end_thread(task);
        self.pytorch.end_thread(task, &mut self.sink);
        self.overhead.remove(task);
        self.driver.end_thread(task);
        self.threads.remove(task);
    }

    pub fn end_process(&mut self, pid: u32, time: u64) {
        self.pytorch.end_process(pid, time, &mut self.sink);
        self.overhead.end_process(pid, time, &mut self.sink);
        self.backward.end_process(pid);
        self.driver.end_process(pid);
    }

    /// Brings the sink up to `now` in every thread.
    pub fn checkpoint(&mut self, now: u64) {
        self.pytorch.checkpoint(now, &mut self.sink);
        for (task, thread) in self.threads.iter_mut() {
            let overhead = self.overhead.of(task);
            thread.checkpoint(now, overhead.away_since(), &mut self.sink);
            if !thread.drops.has_unplaced() {
                overhead.extrapolate(now, thread.timeline.on_cpu_at(now), &mut self.sink);
            }
        }
    }

    /// Sets each thread's sampling rates, if that is due. Returns the threads that have long been
    /// asleep with no event to say so, and since when.
    pub fn review_budget(
        &mut self,
        now: u64,
        processes: &Processes,
        bpf: &mut Bpf,
    ) -> Vec<(Task, u64)> {
        let mut absent = Vec::new();
        if !self.driver.is_capturing() {
            self.overhead.allow_thinning(now, &bpf.sampling);
        }
        if !self.overhead.start_review(now) {
            return absent;
        }
        // CUPTI's records are tied to stacks call by call.
        let needs_all_calls = self.cupti.is_some();
        for process in processes.iter() {
            let has_autograd_thread = self.backward.has_autograd_thread(process.record.pid);
            let policy = Policy { needs_all_calls, has_autograd_thread };
            let gil = process.runtime.as_ref().map(|runtime| &runtime.globals);
            for task in process.tasks() {
                let thread = self.threads.of(task);
                let until = thread.known_until(now);
                let sink = &mut self.sink;
                self.overhead.of(task).extrapolate(until, thread.timeline.on_cpu_at(until), sink);
                self.overhead.review_thread(task, now, policy, gil, &bpf.sampling, sink);
                if let Some(since) = self.overhead.of(task).away_since()
                    && since + LONG_ABSENCE < now
                    && !thread.timeline.is_off_cpu()
                    && !thread.drops.has_unplaced()
                {
                    absent.push((task, since));
                }
            }
        }
        if self.overhead.review_launches(now, bpf.has_windows() && !needs_all_calls) {
            bpf.time_traps();
        }
        absent
    }

    /// A window for launches has opened or closed at `time`, and all events up to then are handled.
    pub fn cross_window_edge(&mut self, edge: Edge, time: u64, processes: &Processes) {
        let Some(mut windows) = self.overhead.windows.take() else { return };
        // The probes may never see these return.
        for thread in
            self.driver.launching_threads().iter().filter_map(|&task| processes.thread(task))
        {
            let end = self.threads.of(thread.task).known_until(time);
            self.finish_call(thread, None, end);
            self.record_completed(thread.task);
        }
        let has_gap = edge == Edge::Close || windows.opened(time);
        let mut traps = 0;
        for (task, thread) in self.threads.iter_mut() {
            let until = thread.known_until(time);
            let on_cpu = thread.timeline.on_cpu_at(until);
            let overhead = self.overhead.of(task);
            if edge == Edge::Open {
                thread.timeline.window_opened(until, !has_gap);
                overhead.open_window(until, on_cpu, has_gap, &mut self.sink);
            } else {
                thread.timeline.launches.is_between_windows = true;
                traps = overhead.close_window(on_cpu, &mut self.sink).max(traps);
            }
        }
        if edge == Edge::Close {
            windows.closed(time, traps);
        }
        self.overhead.windows = has_gap.then_some(windows);
    }
}
