//! What runs inside the job: starting CUPTI, and taking its buffers.

mod agent;
mod c;
mod cupti;
mod flusher;
mod records;
mod search;

use core::{
    ffi::c_int,
    sync::atomic::{
        AtomicBool, AtomicPtr, AtomicUsize,
        Ordering::{AcqRel, Acquire, Relaxed, Release},
    },
};

use cupti::Cupti;
use records::{Told, Translator};

use crate::{
    abi::{self, kind},
    messages::Failure,
    ring::{Ring, state},
};

/// CUPTI holds a whole buffer back while one of its kernels is running, so they are small.
const BUFFER_BYTES: usize = 64 << 10;
/// 128 MiB, which a thousand queued graphs of 500 kernels come near to.
const MOST_BUFFERS: usize = 2048;

/// Each with whether measuring needs it.
const KINDS: [(u32, bool); 7] = [
    (kind::DEVICE, false),
    (kind::KERNEL, true),
    (kind::COPY, true),
    (kind::MEMSET, true),
    (kind::PEER_COPY, false),
    (kind::DRIVER_CALL, true),
    (kind::RUNTIME_CALL, true),
];

struct Session {
    pid: c_int,
    ring: &'static Ring,
    cupti: Cupti,
    /// The buffers that CUPTI has, and how many it has given back.
    lent: AtomicUsize,
    returned: AtomicUsize,
}

static SESSION: AtomicPtr<Session> = AtomicPtr::new(core::ptr::null_mut());
static TOLD: c::Mutex<Told> = c::Mutex::new(Told::NOTHING);

/// `None` in a forked child, which has no ring, and in which CUPTI would hang.
fn session() -> Option<&'static Session> {
    // SAFETY: it is null, or was filled in and is never freed.
    unsafe { SESSION.load(Acquire).as_ref() }.filter(|session| session.pid == c::getpid())
}

/// Starts measuring, or tells the agent why not.
pub fn start() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if !HAS_RUN.swap(true, AcqRel)
        && let Some(ring) = agent::greet()
    {
        let outcome = begin(ring).unwrap_or(state::FAILED);
        let _ = ring.state.compare_exchange(0, outcome, Release, Relaxed);
        // The job's next `dlerror` must not find one of ours.
        c::dlerror();
    }
}

fn begin(ring: &'static Ring) -> Option<u32> {
    let fail = |why: &[&[u8]]| TOLD.with(|_| _ = ring.write(&Failure {}, c::Line::of(why).bytes()));
    let library = search::find(fail)?;
    let path = library.path.bytes();
    const OTHER: &[u8] = b"; give the path of one that suits the driver in GPUPROF_LIBCUPTI";
    // SAFETY: it is never closed.
    let bound = unsafe { Cupti::bind(library.handle) };
    let cupti = bound.map_err(|name| fail(&[path, b" has no ", name.to_bytes(), OTHER])).ok()?;
    if cupti.is_taken() {
        return Some(state::TAKEN);
    }

    let session = core::ptr::NonNull::new(c::malloc(size_of::<Session>()))?.cast();
    let (lent, returned) = Default::default();
    // SAFETY: `malloc` has made room for it.
    unsafe { session.write(Session { pid: c::getpid(), ring, cupti, lent, returned }) };
    SESSION.store(session.as_ptr(), Release);

    // Should it refuse, the agent also knows threads by the other kind of id.
    (cupti.set_thread_ids)(abi::SYSTEM_THREAD_IDS);
    let enable = |&(kind, is_needed): &(u32, bool)| {
        Some((cupti.enable)(kind)).filter(|&status| status != 0 && is_needed)
    };
    let refusal = Some((cupti.register)(lend, take_back)).filter(|&status| status != 0);
    match refusal.or_else(|| KINDS.iter().find_map(enable)) {
        None if flusher::start() => return Some(state::MEASURING),
        None => fail(&[b"it could not start a thread; raise its limit on processes"]),
        Some(abi::ERROR_TAKEN) => return Some(state::TAKEN),
        Some(status) => {
            let digits = [status / 100, status / 10, status].map(|part| b'0' + (part % 10) as u8);
            let number = digits
                .get(digits.iter().take_while(|&&it| it == b'0').count()..)
                .unwrap_or_default();
            fail(&[
                path,
                b" gave error ",
                number,
                b" (",
                cupti.name_of_result(status),
                b")",
                OTHER,
            ]);
        }
    }
    disable(&cupti);
    None
}

fn disable(cupti: &Cupti) {
    KINDS.iter().for_each(|&(kind, _)| _ = (cupti.disable)(kind));
}

/// Each is from `malloc`, because a profiler that takes CUPTI over is handed it, and may free it.
extern "C" fn lend(buffer: &mut *mut u8, bytes: &mut usize, most_records: &mut usize) {
    (*buffer, *bytes, *most_records) = (core::ptr::null_mut(), 0, 0);
    if let Some(session) = session().filter(|it| it.lent.load(Relaxed) < MOST_BUFFERS) {
        *buffer = c::malloc(BUFFER_BYTES);
        if !buffer.is_null() {
            *bytes = BUFFER_BYTES;
            session.lent.fetch_add(1, AcqRel);
        }
    }
}

extern "C" fn take_back(_: usize, _: u32, buffer: *mut u8, bytes: usize, filled: usize) {
    // A buffer of another size is from a profiler before us, and not ours to free.
    let Some(session) = session().filter(|_| !buffer.is_null() && bytes == BUFFER_BYTES) else {
        return;
    };
    // SAFETY: CUPTI has filled that much.
    TOLD.with(|told| unsafe { Translator::new(session, told).send_all(buffer, filled) });
    // SAFETY: `lend` made it, and CUPTI is done with it.
    unsafe { c::free(buffer) };
    session.returned.fetch_add(1, Relaxed);
    session.lent.fetch_sub(1, AcqRel);
}
