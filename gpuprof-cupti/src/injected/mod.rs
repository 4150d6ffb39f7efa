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
mod session;

use core::sync::atomic::{
    AtomicBool, AtomicUsize,
    Ordering::{AcqRel, Relaxed, Release},
};

use cupti::Cupti;
use records::SENT_TEXTS;
use session::{KINDS, SESSION, Session, stop};

use crate::{
    abi,
    messages::Failure,
    ring::{Ring, state},
};

/// Starts measuring, or tells the agent why not.
pub fn start() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if !HAS_RUN.swap(true, AcqRel)
        && let Some(ring) = agent::share_ring()
    {
        let outcome = begin(ring).unwrap_or(state::FAILED);
        let _ = ring.state.compare_exchange(0, outcome, Release, Relaxed);
        // The job's next `dlerror` must not find one of ours.
        c::dlerror();
    }
}

fn begin(ring: &'static Ring) -> Option<u32> {
    let fail =
        |why: &[&[u8]]| SENT_TEXTS.with(|_| _ = ring.write(&Failure {}, c::CText::of(why).bytes()));
    let library = search::find(fail)?;
    let path = library.path.bytes();
    const TRY_ANOTHER: &[u8] = b"; give the path of one that suits the driver in GPUPROF_LIBCUPTI";
    const UNSAFE: &[u8] = b" is CUPTI 13.0.48, which can crash or deadlock the job, so it was not \
        used; replace it, as with `pip install --no-deps nvidia-cuda-cupti==13.0.85`";
    // SAFETY: it is never closed.
    let bound = unsafe { Cupti::bind(library.handle) };
    let cupti =
        bound.map_err(|name| fail(&[path, b" has no ", name.to_bytes(), TRY_ANOTHER])).ok()?;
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
                TRY_ANOTHER,
            ]);
        }
    }
    stop(&cupti);
    None
}
