//! Follows which threads wait in `backward()`, and which do autograd's work for them.
//!
//! `frameworks::backward` has the rules. Where no thread has autograd's name, a native thread that does
//! CUDA work while a Python thread sleeps in `backward()` is taken for one. The budget never skips
//! that sleep.

use rustc_hash::FxHashMap;

use super::sample::ResolvedSample;
use crate::{
    capture::processes::Process,
    frameworks::backward,
    native::Task,
    recording::{Activity, Stack},
};

/// What a thread is for, as seen at its first work in the driver.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ThreadRole {
    Autograd,
    /// Native code started it, and it has no name to go by.
    MaybeAutograd,
    Other,
}

/// What a thread is doing as its stack is seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ThreadState {
    /// It starts a driver call that is more than a query.
    DriverWork,
    Running,
    Asleep(Activity),
}

struct Caller {
    /// Its stack, without native frames.
    stack: Stack,
    /// Whether it has run since, with events skipped that could have shown it elsewhere.
    may_have_left: bool,
}

/// One process's threads, by id.
#[derive(Default)]
struct ProcessPasses {
    /// Those that were last seen in `backward()`.
    callers: FxHashMap<u32, Caller>,
    roles: FxHashMap<u32, ThreadRole>,
    has_named_thread: bool,
}

/// By PID.
#[derive(Default)]
pub struct BackwardPasses(FxHashMap<u32, ProcessPasses>);

impl BackwardPasses {
    /// Call whenever a thread's stack is seen. If it is working on a backward pass, this returns the
    /// stack that asked for the pass. `is_idle` says whether a thread sleeps outside the driver,
    /// and `own_stack` is what others go under if this one has asked for a pass.
    pub fn caller_of(
        &mut self,
        process: &Process,
        task: Task,
        sample: &ResolvedSample,
        state: ThreadState,
        is_idle: impl Fn(Task) -> bool,
        own_stack: impl FnOnce() -> Stack,
    ) -> Option<&Stack> {
        let name = &process.threads.get(&task.tid)?.record.name;
        let passes = self.0.entry(task.pid).or_default();
        let mut role = passes.roles.get(&task.tid).copied();
        if role.is_none() && state == ThreadState::DriverWork && sample.python.damage.is_none() {
            let found = role_of(task, sample);
            passes.roles.insert(task.tid, found);
            passes.has_named_thread |= found == ThreadRole::Autograd;
            role = Some(found);
        }
        // A hook may run before its first call. The name alone is inherited by threads that it starts.
        let is_in_python = sample.python.stack.depth() > 0;
        if is_in_python && backward::is_autograd_thread(name) {
            role = Some(ThreadRole::Autograd);
        }
        if !passes.callers.is_empty() {
            passes.callers.remove(&task.tid);
        }
        let Some(role) = role.filter(|&role| role != ThreadRole::Other) else {
            if sample.python.is_in_backward {
                passes
                    .callers
                    .insert(task.tid, Caller { stack: own_stack(), may_have_left: false });
            }
            return None;
        };

        // Its other sleeps may be for want of work, and outlast the pass.
        let is_resting =
            matches!(state, ThreadState::Asleep(why) if why != Activity::WaitingForGil);
        if is_resting && !sample.full.in_driver && !is_in_python {
            return None;
        }
        let callers = passes.callers.iter().filter(|&(&tid, _)| {
            role == ThreadRole::Autograd
                || !passes.has_named_thread && is_idle(Task { tid, ..task })
        });
        backward::sole_caller(callers.map(|(_, caller)| &caller.stack))
    }

    /// Call when a thread gets a CPU. `is_thinned` says whether some of its events may be skipped.
    pub fn resumed(&mut self, task: Task, is_thinned: impl FnOnce() -> bool) {
        let Some(passes) = self.0.get_mut(&task.pid) else { return };
        if let Some(caller) = passes.callers.get_mut(&task.tid) {
            caller.may_have_left = is_thinned();
        } else if passes.roles.get(&task.tid).is_some_and(|&role| role != ThreadRole::Other) {
            // This may be a new pass, from another line.
            passes.callers.retain(|_, caller| !caller.may_have_left);
        }
    }

    /// Whether the thread is one that runs backward passes for others.
    pub fn is_autograd_thread(&self, task: Task) -> bool {
        self.0.get(&task.pid).is_some_and(|passes| {
            passes.roles.get(&task.tid) == Some(&ThreadRole::Autograd)
                || passes.roles.get(&task.tid) == Some(&ThreadRole::MaybeAutograd)
                    && !passes.callers.is_empty()
        })
    }

    /// Whether one of the process's threads runs backward passes, or may.
    pub fn has_autograd_thread(&self, pid: u32) -> bool {
        let mut roles = self.0.get(&pid).into_iter().flat_map(|passes| passes.roles.values());
        roles.any(|&role| role != ThreadRole::Other)
    }

    pub fn end_thread(&mut self, task: Task) {
        if let Some(passes) = self.0.get_mut(&task.pid) {
            passes.callers.remove(&task.tid);
            passes.roles.remove(&task.tid);
        }
    }

    pub fn end_process(&mut self, pid: u32) {
        self.0.remove(&pid);
    }
}

fn role_of(task: Task, sample: &ResolvedSample) -> ThreadRole {
    let name = task.name().unwrap_or_default();
    if backward::is_autograd_thread(&name) {
        ThreadRole::Autograd
    } else if task.tid != task.pid && backward::may_be_autograd_thread(&name, &sample.full.stack) {
        ThreadRole::MaybeAutograd
    } else {
        ThreadRole::Other
    }
}
