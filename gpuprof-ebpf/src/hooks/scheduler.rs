//! Time off the CPU.

use aya_ebpf::{EbpfContext, macros::raw_tracepoint, programs::RawTracePointContext};
use gpuprof_common::{
    events::{Header, Registers, StackEvent, flag, kind},
    thinning::{BlockPosition, QUIET_TIME, SWITCH_GROUP, call_phase},
};

use crate::{
    exits::{self, Reason},
    kernel::{Ids, Task, now},
    machine::SYS_FUTEX,
    native_stack,
    pending::PendingEvent,
    ring::{self, Priority},
    sampling,
    targets::{TracedThread, header},
};

const TASK_UNINTERRUPTIBLE: u32 = 2;

#[raw_tracepoint(tracepoint = "sched_switch")]
fn on_switch(context: RawTracePointContext) -> i32 {
    leave(&context);
    arrive(Task(context.arg(2)));
    0
}

/// The leaving task is still the current one, so its memory can be read.
#[inline(always)]
fn leave(context: &RawTracePointContext) -> Option<()> {
    let ids = Ids::current()?;
    let leaving = Task(context.arg(1));
    let state = || if context.arg::<u64>(0) != 0 { 0 } else { leaving.state() };
    let mut block_position = BlockPosition::default();
    if let Some(thinning) = sampling::of_thread(ids.tid) {
        if thinning.call_phase == 0 && may_hand_over(thinning.gil[0], thinning.gil[1]) == 0 {
            let now = now();
            let Some(chosen) =
                sampling::count_event(&mut thinning.groups[SWITCH_GROUP], SWITCH_GROUP as u32, now)
            else {
                (thinning.off_since, thinning.off_state) = (now, state().into());
                return None;
            };
            block_position = chosen;
        } else if thinning.call_phase == call_phase::AFTER {
            thinning.call_phase = 0;
        }
    }
    let thread = TracedThread::with_ids(ids).filter(|_| !leaving.is_exiting())?;
    let state = state();
    let kind = if state == 0 { kind::PREEMPTED } else { kind::BLOCKED };
    let mut event = PendingEvent::new(kind, thread, now(), block_position)?;
    let stack_event = event.stack_event();
    stack_event.registers = native_stack::registers()?;
    (stack_event.flags, stack_event.cpu_clock) = (flags_of(state), leaving.cpu_clock());
    event.add_stacks(Some(context.as_ptr()));
    event.send::<StackEvent>(Priority::Routine);
    None
}

/// Whether the running thread is waking another or waiting for it. The GIL's futexes do not count.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn may_hand_over(gil_start: u64, gil_end: u64) -> u32 {
    let is_at_other_futex = |registers: Registers| {
        registers.syscall == SYS_FUTEX.into()
            && !(gil_start..gil_end).contains(&registers.arguments[0])
    };
    (gil_end != 0 && native_stack::registers().is_some_and(is_at_other_futex)).into()
}

#[inline(always)]
fn arrive(task: Task) -> Option<()> {
    let ids = task.ids()?;
    let Some(thinning) = sampling::of_thread(ids.tid).filter(|thinning| thinning.off_since != 0)
    else {
        return send_header(kind::RESUMED, task, ids);
    };
    let since = core::mem::take(&mut thinning.off_since);
    if thinning.off_state != 0
        && let now = now()
        && now.wrapping_sub(since) > QUIET_TIME
    {
        thinning.long_sleep = [since, now];
        exits::await_exit(task.global_id()?, Reason::LongSleep);
    }
    None
}

/// Sends a sleep that was skipped, and then proved long. The thread's stack is still what it was.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_long_sleep() -> u32 {
    let send = || {
        let thread = TracedThread::current()?;
        let started = now();
        let thinning = sampling::of_thread(thread.ids.tid)?;
        let [start, end] = core::mem::take(&mut thinning.long_sleep);
        // It slept in a page fault, and this is some later system call.
        if started.wrapping_sub(end) > QUIET_TIME / 2 {
            return None;
        }
        let mut event =
            PendingEvent::new(kind::BLOCKED, thread, started, BlockPosition::default())?;
        let stack_event = event.stack_event();
        (stack_event.registers, stack_event.header.time) = (native_stack::registers()?, start);
        stack_event.flags = flags_of(thinning.off_state as u32) | flag::LATE;
        stack_event.cpu_clock = Task::current().cpu_clock();
        event.add_stacks(None);
        event.send::<StackEvent>(Priority::Routine);
        ring::send(&Header { time: end, ..header(kind::RESUMED, thread.ids) });
        Some(())
    };
    send().is_some().into()
}

#[raw_tracepoint(tracepoint = "sched_wakeup")]
fn on_wakeup(context: RawTracePointContext) -> i32 {
    let task = Task(context.arg(0));
    if let Some(ids) = task.ids()
        && sampling::of_thread(ids.tid).is_none_or(|thinning| thinning.off_since == 0)
    {
        send_header(kind::WOKEN, task, ids);
    }
    0
}

#[inline(always)]
fn flags_of(state: u32) -> u64 {
    if state & TASK_UNINTERRUPTIBLE == 0 { 0 } else { flag::UNINTERRUPTIBLE }
}

#[inline(always)]
fn send_header(kind: u32, task: Task, ids: Ids) -> Option<()> {
    TracedThread::with_ids(ids)
        .filter(|_| !task.is_exiting())
        .map(|_| ring::send(&header(kind, ids)))
}
