//! Lends CUPTI the buffers for its records, and reads them as they come back.
//!
//! Each is from `malloc`, because a profiler that takes CUPTI unnoticed is handed it, and may free it.

use core::{
    ptr::null_mut,
    sync::atomic::{
        AtomicBool, AtomicPtr,
        Ordering::{AcqRel, Relaxed, Release},
    },
};

use super::{
    c, flusher,
    records::{SENT_TEXTS, Translator},
    session::session,
};
use crate::ring::state;

/// CUPTI holds a whole buffer back while one of its kernels is running, so they are small.
const BUFFER_BYTES: usize = 64 << 10;
/// 128 MiB, which a thousand queued graphs of 500 kernels come near to.
const MAX_BUFFERS: u64 = 2048;

/// What a CUPTI that cannot be refused gets once `malloc` fails, until it has been stopped.
static RESERVE: [AtomicPtr<u8>; 16] = [const { AtomicPtr::new(null_mut()) }; _];

static MAY_REFUSE: AtomicBool = AtomicBool::new(true);

/// For a CUPTI that would crash if it got no buffer. It is stopped instead.
pub fn never_refuse() {
    MAY_REFUSE.store(false, Relaxed);
    RESERVE.iter().for_each(|slot| slot.store(c::malloc(BUFFER_BYTES), Release));
}

pub extern "C" fn lend(buffer: &mut *mut u8, bytes: &mut usize, max_records: &mut usize) {
    let has_room = session().is_some_and(|session| session.ring.lent.load(Relaxed) < MAX_BUFFERS);
    *buffer = if has_room { c::malloc(BUFFER_BYTES) } else { null_mut() };
    if buffer.is_null() && !MAY_REFUSE.load(Relaxed) {
        flusher::request_end(state::FULL);
        *buffer = wait_for_buffer();
    }
    *bytes = if buffer.is_null() { 0 } else { BUFFER_BYTES };
    *max_records = 0;
    if let Some(session) = session().filter(|_| !buffer.is_null()) {
        session.ring.lent.fetch_add(1, AcqRel);
    }
}

/// Never null, so with no memory left at all it waits for some.
fn wait_for_buffer() -> *mut u8 {
    loop {
        let reserve = RESERVE.iter().map(|slot| slot.swap(null_mut(), AcqRel));
        let mut buffers = [c::malloc(BUFFER_BYTES)].into_iter().chain(reserve);
        if let Some(buffer) = buffers.find(|buffer| !buffer.is_null()) {
            return buffer;
        }
        c::usleep(1000);
    }
}

pub extern "C" fn take_back(_: usize, _: u32, buffer: *mut u8, bytes: usize, filled: usize) {
    // A buffer of another size is from a profiler before us, and not ours to free.
    let Some(session) = session().filter(|_| !buffer.is_null() && bytes == BUFFER_BYTES) else {
        return;
    };
    // SAFETY: CUPTI has filled that much.
    SENT_TEXTS.with(|sent| unsafe { Translator::new(session, sent).send_all(buffer, filled) });
    // SAFETY: `lend` made it, and CUPTI is done with it.
    unsafe { c::free(buffer) };
    session.returned.fetch_add(1, Relaxed);
    session.ring.lent.fetch_sub(1, AcqRel);
}
