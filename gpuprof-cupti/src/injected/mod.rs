//! What runs inside the job: starting and stopping CUPTI.

mod agent;
mod buffers;
mod c;
mod cupti;
mod flusher;
mod hooks;
mod objects;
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
use records::Told;

use crate::{
    abi::{self, kind},
    messages::Failure,
    ring::{Ring, state},
};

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
    /// How many libcuptis were loaded at the start, unless the one in use is the job's own.
    copies: Option<usize>,
    /// How many buffers CUPTI has given back.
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
    const UNSAFE: &[u8] = b" is CUPTI 13.0.48, which can crash or deadlock the job, so it was not \
        used; replace it, as with `pip install --no-deps nvidia-cuda-cupti==13.0.85`";
    // SAFETY: it is never closed.
    let bound = unsafe { Cupti::bind(library.handle) };
    let cupti = bound.map_err(|name| fail(&[path, b" has no ", name.to_bytes(), OTHER])).ok()?;
    let copies = (!library.is_jobs_own).then(|| {
        objects::hide_name_of_library(cupti.flush as usize);
        search::count_loaded()
    });
    let version = cupti.version();
    if version == abi::version::UNSAFE {
        fail(&[path, UNSAFE]);
        return None;
    }
    if cupti.is_taken() {
        return Some(state::TAKEN);
    }

    if version < abi::version::TAKES_NO_BUFFER {
        buffers::never_refuse();
    }
    let session = core::ptr::NonNull::new(c::malloc(size_of::<Session>()))?.cast();
    let returned = AtomicUsize::new(0);
    // SAFETY: `malloc` has made room for it.
    unsafe {
        session.write(Session { pid: c::getpid(), ring, cupti, copies, returned });
    }
    SESSION.store(session.as_ptr(), Release);

    // Should it refuse, the agent also knows threads by the other kind of id.
    (cupti.set_thread_ids)(abi::SYSTEM_THREAD_IDS);
    let enable = |&(kind, is_needed): &(u32, bool)| {
        Some((cupti.enable)(kind)).filter(|&status| status != 0 && is_needed)
    };
    let refusal =
        Some((cupti.register)(buffers::lend, buffers::take_back)).filter(|&status| status != 0);
    match refusal.or_else(|| KINDS.iter().find_map(enable)) {
        None if flusher::start() => {
            // SAFETY: it is never closed, and `start` comes here only once.
            unsafe { hooks::install(library.handle) };
            return Some(state::MEASURING);
        }
        None => fail(&[b"it could not start a thread; raise its limit on processes"]),
        Some(abi::ERROR_TAKEN) => return Some(state::TAKEN),
        Some(status) => {
            let digits = [status / 100, status / 10, status].map(|part| b'0' + (part % 10) as u8);
            let number = digits
                .get(digits.iter().take_while(|&&digit| digit == b'0').count()..)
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
    stop(&cupti);
    None
}

/// Takes all our buffers back, and undoes our settings.
fn stop(cupti: &Cupti) {
    KINDS.iter().for_each(|&(kind, _)| _ = (cupti.disable)(kind));
    (cupti.flush)(abi::FLUSH_FORCED);
    (cupti.set_thread_ids)(abi::DEFAULT_THREAD_IDS);
}
