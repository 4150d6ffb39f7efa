//! Intercepts the calls by which the job would lose records, ours or its own profiler's.
//!
//! They are `_exit`, four `exec` functions and nine of CUPTI's. Only the loader's tables are changed,
//! never code.

use core::{
    ffi::{CStr, c_int, c_void},
    sync::atomic::{
        AtomicUsize,
        Ordering::{Acquire, Release},
    },
};

use super::{c, flusher, objects};

/// Each of the functions below takes six integers or pointers at most, and returns an `int` if any.
type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> c_int;

struct Hook {
    name: &'static CStr,
    is_in_cupti: bool,
    wrapper: Function,
    real: &'static AtomicUsize,
}

macro_rules! hook {
    ($name:literal, $is_in_cupti:literal, $first:path) => {{
        static REAL: AtomicUsize = AtomicUsize::new(0);
        unsafe extern "C" fn wrapper(
            a: usize,
            b: usize,
            c: usize,
            d: usize,
            e: usize,
            f: usize,
        ) -> c_int {
            $first();
            // SAFETY: `install` has stored the function before anything could call this one, and
            // the arguments are those of its caller.
            unsafe { core::mem::transmute::<usize, Function>(REAL.load(Acquire))(a, b, c, d, e, f) }
        }
        Hook { name: $name, is_in_cupti: $is_in_cupti, wrapper, real: &REAL }
    }};
}

static HOOKS: [Hook; 14] = [
    // These run no exit handlers.
    hook!(c"_exit", false, flusher::before_sudden_exit),
    hook!(c"execv", false, flusher::before_exec),
    hook!(c"execve", false, flusher::before_exec),
    hook!(c"execvp", false, flusher::before_exec),
    hook!(c"fexecve", false, flusher::before_exec),
    // Another profiler starts with one of these. It need not subscribe.
    hook!(c"cuptiSubscribe", true, flusher::hand_over),
    hook!(c"cuptiSubscribe_v2", true, flusher::hand_over),
    hook!(c"cuptiSetThreadIdType", true, flusher::hand_over),
    hook!(c"cuptiActivitySetAttribute", true, flusher::hand_over),
    hook!(c"cuptiActivityRegisterTimestampCallback", true, flusher::hand_over),
    hook!(c"cuptiActivityRegisterCallbacks", true, flusher::hand_over),
    hook!(c"cuptiActivityEnable", true, flusher::hand_over),
    hook!(c"cuptiActivityEnableContext", true, flusher::hand_over),
    hook!(c"cuptiFinalize", true, flusher::hand_over),
];

/// # Safety
///
/// `cupti` must be the handle of a libcupti that stays loaded. Call this only once.
pub unsafe fn install(cupti: *mut c_void) {
    let mut pairs = [(0, 0); HOOKS.len()];
    let found = HOOKS.iter().filter_map(|hook| {
        let library = if hook.is_in_cupti { cupti } else { c::RTLD_DEFAULT };
        // SAFETY: the name is a C string, and the handle is valid.
        let real = unsafe { c::dlsym(library, hook.name.as_ptr()) }.expose_provenance();
        hook.real.store(real, Release);
        (real != 0).then_some((real, hook.wrapper as usize))
    });
    let count = pairs.iter_mut().zip(found).map(|(slot, pair)| *slot = pair).count();
    // SAFETY: each wrapper ends in a call of the real function, and this library is never unloaded.
    unsafe { objects::redirect(pairs.get(..count).unwrap_or_default()) };
}
