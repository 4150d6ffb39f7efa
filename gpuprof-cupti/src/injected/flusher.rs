//! Has CUPTI deliver its records: on a timer, since `_exit` and signals run no handler, and at the end.

use core::sync::atomic::{
    AtomicBool,
    Ordering::{Acquire, Relaxed, Release},
};

use super::{Session, c, cupti::Cupti, disable, session};
use crate::{
    abi::{FLUSH_FORCED, kind},
    ring::state,
};

const TICK_MICROSECONDS: u32 = 50_000;
/// After so many ticks with no pulse, the agent is taken to be dead.
const PATIENCE: u32 = 200;
/// Once CUPTI has delivered nothing for so many, it may be serving another profiler.
const IDLE: u32 = 20;
/// Or for so many, if it holds records back. A long kernel does that too.
const STUCK: u32 = 6;
const GRACE: u32 = 400;
const EXIT_WAIT_MILLISECONDS: u32 = 5000;
const SIG_SETMASK: i32 = 2;
const PR_SET_NAME: i32 = 15;

static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Returns whether it could.
pub fn start() -> bool {
    // The thread must take none of the job's signals.
    let (mut all, mut before, mut thread) = ([0; 16], [0; 16], 0);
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

extern "C" fn run(_: usize) -> usize {
    // SAFETY: the name is a C string.
    unsafe { c::prctl(PR_SET_NAME, c"gpuprof-cupti".as_ptr()) };
    let Some(session @ Session { ring, cupti, .. }) = session() else { return 0 };
    let ending = flush_until_end(session);
    if ending == state::TAKEN || cupti.is_taken() {
        ring.state.store(state::TAKEN, Release);
        give_way(cupti);
        return 0;
    }
    if ending != state::EXITED {
        disable(cupti);
    }
    (cupti.flush)(FLUSH_FORCED);
    ring.state.store(ending, Release);
    0
}

/// Returns the [`state`] to end in.
fn flush_until_end(Session { ring, cupti, lent, returned, .. }: &Session) -> u32 {
    // Counted in ticks and not by the clock, so that time in which both were stopped is left out.
    let (mut pulse, mut silent, mut delivered, mut quiet) = (0, 0, 0, 0u32);
    let has_changed = |last: &mut u64, new| core::mem::replace(last, new) != new;
    loop {
        c::usleep(TICK_MICROSECONDS);
        silent = if has_changed(&mut pulse, ring.pulse.load(Relaxed)) { 0 } else { silent + 1 };
        let holds_records = lent.load(Acquire) > 0;
        let is_suspect = quiet > 0
            && (quiet.is_multiple_of(IDLE) || holds_records && quiet.is_multiple_of(STUCK));
        if IS_EXITING.load(Acquire) {
            return state::EXITED;
        } else if ring.should_stop.load(Relaxed) != 0 {
            return state::STOPPED;
        } else if silent > PATIENCE {
            return state::ABANDONED;
        } else if is_suspect && cupti.is_taken() {
            return state::TAKEN;
        }

        let now = c::monotonic();
        if lent.load(Acquire) > 0 {
            (cupti.flush)(0);
        }
        if lent.load(Acquire) == 0 {
            ring.drained_at.store(now, Release);
        }
        let is_first = delivered == 0;
        let has_yielded = has_changed(&mut delivered, returned.load(Relaxed) as u64);
        quiet = if has_yielded { 0 } else { quiet.wrapping_add(1) };
        if is_first && has_yielded {
            // Handlers run last to first, and the driver has added its own since ours.
            c::__cxa_atexit(at_exit, 0, 0);
        }
    }
}

/// The other profiler may want the kinds of record that we turned on, so they stay on for a while.
/// But an old PyTorch never turns these two off, and would gather them for ever.
fn give_way(cupti: &Cupti) {
    for _ in 0..GRACE {
        c::usleep(TICK_MICROSECONDS);
    }
    if !IS_EXITING.load(Acquire) {
        (cupti.disable)(kind::DRIVER_CALL);
        (cupti.disable)(kind::PEER_COPY);
    }
}

/// It leaves the flush to the thread, so that the exit goes on even if CUPTI hangs.
extern "C" fn at_exit(_: usize) {
    let Some(session) = session().filter(|_| !IS_EXITING.swap(true, Release)) else { return };
    for _ in 0..EXIT_WAIT_MILLISECONDS {
        if session.ring.state.load(Acquire) > state::MEASURING {
            return;
        }
        c::usleep(1000);
    }
}
