//! The thread that has CUPTI deliver its records: on a timer, since a signal may end the job at any
//! time, and whenever one of the job's threads asks.
//!
//! The job's threads only ask and wait. That is safe in a signal handler, and they go on even if CUPTI hangs.

use core::sync::atomic::{
    AtomicBool, AtomicU32,
    Ordering::{AcqRel, Acquire, Relaxed, Release},
};

use super::{
    c, search,
    session::{Session, session, stop},
};
use crate::{abi::FLUSH_FORCED, ring::state};

const MILLISECOND: u64 = 1_000_000;
const TICK: u64 = 50 * MILLISECOND;
/// After so many ticks with no heartbeat, the agent is taken to be dead.
const MAX_SILENT_TICKS: u32 = 200;
/// Once CUPTI has delivered nothing for so many ticks, it may be serving another profiler.
const IDLE_TICKS: u32 = 20;
/// The same, while it holds records back. A long kernel does that too.
const STUCK_TICKS: u32 = 6;
const LONG_WAIT: u64 = 5000 * MILLISECOND;
/// For callers that may be signal handlers, and so may hold a lock that the flush needs.
const SHORT_WAIT: u64 = 1000 * MILLISECOND;
const SIG_SETMASK: i32 = 2;
const PR_SET_NAME: i32 = 15;

/// The [`state`] that the thread has been asked to end in, or zero.
static ENDING: AtomicU32 = AtomicU32::new(0);
/// How many flushes have been asked for, and how many of those are done.
static REQUESTED: AtomicU32 = AtomicU32::new(0);
static SERVED: AtomicU32 = AtomicU32::new(0);
/// Whether a caller has timed out since the last flush, so that the next need not.
static IS_STUCK: AtomicBool = AtomicBool::new(false);

/// Returns whether it could.
pub fn start() -> bool {
    // The thread must take none of the job's signals.
    let mut all = [0; 16];
    let mut before = [0; 16];
    let mut thread = 0;
    c::sigfillset(&mut all);
    c::pthread_sigmask(SIG_SETMASK, &all, Some(&mut before));
    let has_started = c::pthread_create(&mut thread, None, run, 0) == 0;
    c::pthread_sigmask(SIG_SETMASK, &before, None);
    if has_started {
        // SAFETY: nothing else knows the thread.
        unsafe { c::pthread_detach(thread) };
        c::__cxa_atexit(at_exit, 0, 0);
    }
    has_started
}

extern "C" fn at_exit(_: usize) {
    wait_for(request_end(state::EXITED), LONG_WAIT);
}

pub fn before_sudden_exit() {
    wait_for(request_end(state::EXITED), SHORT_WAIT);
}

/// An exec may fail, so the measuring goes on.
pub fn before_exec() {
    wait_for(request_flush(), SHORT_WAIT);
}

/// Returns once CUPTI is as if we had never used it: with no kind enabled, and no buffer of ours.
pub fn hand_over() {
    wait_for(request_end(state::TAKEN), LONG_WAIT);
}

/// As [`request_flush`], for the last one.
pub fn request_end(ending: u32) -> Option<u32> {
    // A child of `vfork` shares our memory, but its end is not ours.
    session()?;
    let _ = ENDING.compare_exchange(0, ending, AcqRel, Relaxed);
    request_flush()
}

/// Returns the number of the request, unless this is a forked child.
fn request_flush() -> Option<u32> {
    session()?;
    let request = REQUESTED.fetch_add(1, AcqRel).wrapping_add(1);
    c::wake_all(&REQUESTED);
    Some(request)
}

fn wait_for(request: Option<u32>, longest: u64) {
    let Some(request) = request else { return };
    let deadline = c::monotonic() + longest;
    loop {
        let served = SERVED.load(Acquire);
        if served >= request || IS_STUCK.load(Relaxed) {
            return;
        }
        match deadline.checked_sub(c::monotonic()) {
            Some(left) => c::wait_while_equal(&SERVED, served, left),
            None => return IS_STUCK.store(true, Relaxed),
        }
    }
}

fn mark_served(request: u32) {
    IS_STUCK.store(false, Relaxed);
    if SERVED.swap(request, AcqRel) != request {
        c::wake_all(&SERVED);
    }
}

extern "C" fn run(_: usize) -> usize {
    // SAFETY: the name is a C string.
    unsafe { c::prctl(PR_SET_NAME, c"gpuprof-cupti".as_ptr()) };
    let Some(session @ Session { ring, cupti, .. }) = session() else { return 0 };
    let mut ending = flush_until_end(session);
    if cupti.is_taken() {
        // Another profiler got past the hooks. What is enabled and buffered now belongs to it.
        ending = state::TAKEN;
    } else if ending == state::EXITED {
        (cupti.flush)(FLUSH_FORCED);
    } else {
        stop(cupti);
    }
    ring.state.store(ending, Release);
    mark_served(u32::MAX);
    0
}

/// Returns the [`state`] to end in.
fn flush_until_end(Session { ring, cupti, returned, copies, .. }: &Session) -> u32 {
    // Counted in ticks and not by the clock, so that time in which both were stopped is left out.
    let mut heartbeat = 0;
    let mut silent_ticks = 0;
    let mut delivered = 0;
    let mut idle_ticks = 0u32;
    let has_changed = |last: &mut u64, new| core::mem::replace(last, new) != new;
    let holds_records = || ring.lent.load(Acquire) > 0;
    loop {
        let served = SERVED.load(Relaxed);
        c::wait_while_equal(&REQUESTED, served, TICK);
        let request = REQUESTED.load(Acquire);
        let ticks = u32::from(request == served);
        let has_heartbeat = has_changed(&mut heartbeat, ring.heartbeat.load(Relaxed));
        silent_ticks = if has_heartbeat { 0 } else { silent_ticks + ticks };
        let is_suspect = idle_ticks > 0
            && (idle_ticks.is_multiple_of(IDLE_TICKS)
                || holds_records() && idle_ticks.is_multiple_of(STUCK_TICKS));
        if let ending @ 1.. = ENDING.load(Acquire) {
            return ending;
        } else if ring.should_stop.load(Relaxed) != 0 {
            return state::STOPPED;
        } else if silent_ticks > MAX_SILENT_TICKS {
            return state::ABANDONED;
        } else if is_suspect && cupti.is_taken() {
            return state::TAKEN;
        } else if copies.is_some_and(|copies| search::count_loaded() > copies) {
            return state::DISPLACED;
        }

        let now = c::monotonic();
        if holds_records() {
            (cupti.flush)(0);
        }
        if !holds_records() {
            ring.drained_at.store(now, Release);
        }
        mark_served(request);
        let is_first = delivered == 0;
        let has_delivered = has_changed(&mut delivered, returned.load(Relaxed) as u64);
        idle_ticks = if has_delivered { 0 } else { idle_ticks.wrapping_add(ticks) };
        if is_first && has_delivered {
            // Handlers run last to first, and the driver has added its own since ours.
            c::__cxa_atexit(at_exit, 0, 0);
        }
    }
}
