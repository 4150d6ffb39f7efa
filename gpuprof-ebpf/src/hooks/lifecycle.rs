//! Follows the process tree. Doing it here leaves no moment in which a child goes unwatched.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use aya_log_ebpf::debug;
use gpuprof_common::{
    events::{self, kind},
    maps::{Dropped, Target},
};

use crate::{
    kernel::{Ids, Task, now},
    ring,
    targets::{TARGETS, TracedThread, forget_program, header, inherit_program, target},
};

/// A bit for each of SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGKILL and SIGTERM. The kernel reports any
/// signal that kills a process with no core dump as SIGKILL.
const ENDING_SIGNALS: u64 = 1 << 1 | 1 << 2 | 1 << 3 | 1 << 6 | 1 << 9 | 1 << 15;

#[inline(always)]
fn task_event(kind: u32, task: Task, ids: Ids, creator: u32) -> events::Task {
    events::Task {
        header: header(kind, ids),
        creator,
        exit_status: task.exit_status(),
        name: task.name(),
    }
}

#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn on_fork(context: RawTracePointContext) -> i32 {
    let Some(parent) = Ids::current() else { return 0 };
    let Some(inherited) = target(parent.pid) else { return 0 };
    let task = Task(context.arg(1));
    let Some(child) = task.ids() else { return 0 };

    if child.pid != parent.pid {
        let entry = if inherited.is_launcher() { inherited } else { Target { generation: now() } };
        if TARGETS.insert(child.pid, entry, 0).is_err() {
            ring::count(Dropped::TooManyProcesses);
            return 0;
        }
        inherit_program(parent.pid, child.pid);
        debug!(&context, "following process {}, forked by {}", child.pid, parent.pid);
    }
    if !inherited.is_launcher() {
        ring::send_urgent(&task_event(kind::FORK, task, child, parent.pid));
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn on_exec(context: RawTracePointContext) -> i32 {
    let Some(ids) = Ids::current() else { return 0 };
    let Some(entry) = TARGETS.get_ptr_mut(ids.pid) else { return 0 };
    // SAFETY: the pointer is to a map value, and the process has no other thread now.
    unsafe { (*entry).generation = now() };
    forget_program(ids.pid);
    debug!(&context, "process {} runs a new program", ids.pid);
    ring::send_urgent(&task_event(kind::EXEC, Task::current(), ids, ids.pid));
    0
}

#[raw_tracepoint(tracepoint = "signal_deliver")]
fn on_signal(context: RawTracePointContext) -> i32 {
    let signal = context.arg::<u64>(0) as u32;
    if ENDING_SIGNALS.checked_shr(signal).is_some_and(|bits| bits & 1 != 0)
        && let Some(thread) = TracedThread::current()
    {
        ring::send(&header(kind::SIGNALLED, thread.ids));
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn on_exit(_: RawTracePointContext) -> i32 {
    let Some(ids) = Ids::current() else { return 0 };
    let Some(entry) = target(ids.pid) else { return 0 };
    let task = Task::current();
    let last = task.live_threads() == Some(0);
    if last {
        let _ = TARGETS.remove(ids.pid);
        forget_program(ids.pid);
    }
    if !entry.is_launcher() {
        let kind = if last { kind::PROCESS_EXIT } else { kind::THREAD_EXIT };
        ring::send_urgent(&task_event(kind, task, ids, ids.pid));
    }
    0
}
