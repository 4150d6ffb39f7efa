//! The state of the measuring in this process.

use core::{
    ffi::c_int,
    sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Acquire},
};

use super::{c, cupti::Cupti};
use crate::{
    abi::{self, kind},
    ring::Ring,
};

/// The kinds of record to enable, each with whether measuring needs it.
pub const KINDS: [(u32, bool); 7] = [
    (kind::DEVICE, false),
    (kind::KERNEL, true),
    (kind::COPY, true),
    (kind::MEMSET, true),
    (kind::PEER_COPY, false),
    (kind::DRIVER_CALL, true),
    (kind::RUNTIME_CALL, true),
];

pub struct Session {
    pub pid: c_int,
    pub ring: &'static Ring,
    pub cupti: Cupti,
    /// How many libcuptis were loaded at the start, unless the one in use is the job's own.
    pub copies: Option<usize>,
    /// How many buffers CUPTI has given back.
    pub returned: AtomicUsize,
}

pub static SESSION: AtomicPtr<Session> = AtomicPtr::new(core::ptr::null_mut());

/// `None` in a forked child, which has no ring, and in which CUPTI would hang.
pub fn session() -> Option<&'static Session> {
    // SAFETY: it is null, or was filled in and is never freed.
    unsafe { SESSION.load(Acquire).as_ref() }.filter(|session| session.pid == c::getpid())
}

/// Takes all our buffers back, and undoes our settings.
pub fn stop(cupti: &Cupti) {
    KINDS.iter().for_each(|&(kind, _)| _ = (cupti.disable)(kind));
    (cupti.flush)(abi::FLUSH_FORCED);
    (cupti.set_thread_ids)(abi::DEFAULT_THREAD_IDS);
}
