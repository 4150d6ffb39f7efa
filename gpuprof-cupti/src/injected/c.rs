//! The little that is used of the C library.

use core::{
    cell::UnsafeCell,
    ffi::{CStr, c_char, c_int, c_long, c_ulong, c_void},
    sync::atomic::AtomicU32,
};

pub const RTLD_LAZY: c_int = 1;
pub const RTLD_NOLOAD: c_int = 4;
pub const RTLD_DEFAULT: *mut c_void = core::ptr::null_mut();
const SYS_FUTEX: c_long = if cfg!(target_arch = "aarch64") { 98 } else { 202 };
const FUTEX_WAIT_PRIVATE: c_long = 128;
const FUTEX_WAKE_PRIVATE: c_long = 129;

/// A `glob_t`.
#[derive(Default)]
#[repr(C)]
pub struct Matches {
    pub count: usize,
    pub paths: *const *const c_char,
    _private: [usize; 7],
}

/// A `sigset_t`.
pub type Signals = [u64; 16];

unsafe extern "C" {
    pub safe fn getpid() -> c_int;
    pub safe fn geteuid() -> u32;
    pub safe fn getauxval(kind: c_ulong) -> c_ulong;
    pub safe fn usleep(microseconds: u32) -> c_int;
    pub safe fn malloc(bytes: usize) -> *mut u8;
    pub fn free(memory: *mut u8);
    pub fn syscall(number: c_long, ...) -> c_long;
    pub fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    pub fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    pub safe fn dlerror() -> *const c_char;
    pub fn glob(pattern: *const c_char, flags: c_int, on_error: usize, into: &mut Matches)
    -> c_int;
    pub fn globfree(matches: &mut Matches);
    pub safe fn pthread_create(
        thread: &mut usize,
        attributes: Option<&[usize; 8]>,
        run: extern "C" fn(usize) -> usize,
        argument: usize,
    ) -> c_int;
    pub fn pthread_detach(thread: usize) -> c_int;
    pub safe fn pthread_sigmask(how: c_int, new: &Signals, old: Option<&mut Signals>) -> c_int;
    pub safe fn sigfillset(signals: &mut Signals) -> c_int;
    pub fn prctl(option: c_int, ...) -> c_int;
    pub safe fn __cxa_atexit(run: extern "C" fn(usize), argument: usize, library: usize) -> c_int;
    pub safe fn __register_atfork(
        before: extern "C" fn(),
        in_parent: extern "C" fn(),
        in_child: extern "C" fn(),
        library: usize,
    ) -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut [u64; 2]) -> c_int;
    fn getenv(name: *const c_char) -> *const c_char;
    fn pthread_mutex_lock(mutex: *mut [usize; 8]) -> c_int;
    fn pthread_mutex_unlock(mutex: *mut [usize; 8]) -> c_int;
}

/// In nanoseconds.
pub fn monotonic() -> u64 {
    let mut time = [0; 2];
    clock_gettime(1, &mut time);
    time[0].wrapping_mul(1_000_000_000).wrapping_add(time[1])
}

/// It may also return early. Unlike libc's sleeps, it never acts on a thread's cancellation.
pub fn wait_while_equal(word: &AtomicU32, value: u32, nanoseconds: u64) {
    let longest = [nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000];
    // SAFETY: it reads the word and a `timespec`.
    unsafe { syscall(SYS_FUTEX, word, FUTEX_WAIT_PRIVATE, c_long::from(value), &longest) };
}

pub fn wake_all(word: &AtomicU32) {
    // SAFETY: it touches no memory.
    unsafe { syscall(SYS_FUTEX, word, FUTEX_WAKE_PRIVATE, c_long::from(c_int::MAX)) };
}

/// # Safety
///
/// `text` must be null, or a C string that outlives the result.
pub unsafe fn bytes_at<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: as the caller promises.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// `None` if it is unset or empty.
pub fn variable(name: &CStr) -> Option<&'static [u8]> {
    // SAFETY: glibc never frees a variable's text.
    Some(unsafe { bytes_at(getenv(name.as_ptr())) }).filter(|value| !value.is_empty())
}

/// A C string on the heap, since the job's thread may have little stack. With no memory, it is empty.
pub struct CText(*mut u8);

impl CText {
    pub fn of(parts: &[&[u8]]) -> Self {
        let bytes = parts.iter().copied().flatten().chain(&[0]);
        let line = malloc(bytes.clone().count());
        for (index, &byte) in bytes.enumerate().filter(|_| !line.is_null()) {
            // SAFETY: there is room for each.
            unsafe { line.add(index).write(byte) };
        }
        Self(line)
    }

    pub fn as_ptr(&self) -> *const c_char {
        if self.0.is_null() { c"".as_ptr() } else { self.0.cast() }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: it ends in a zero.
        unsafe { bytes_at(self.as_ptr()) }
    }
}

impl Drop for CText {
    fn drop(&mut self) {
        // SAFETY: it is null, or from `malloc`.
        unsafe { free(self.0) };
    }
}

pub struct Mutex<T>(UnsafeCell<[usize; 8]>, UnsafeCell<T>);

// SAFETY: the value is only reached under the lock.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new([0; 8]), UnsafeCell::new(value))
    }

    pub fn with(&'static self, work: impl FnOnce(&mut T)) {
        // SAFETY: zeros are an unlocked mutex, it never moves, and it guards the value.
        unsafe {
            pthread_mutex_lock(self.0.get());
            work(&mut *self.1.get());
            pthread_mutex_unlock(self.0.get());
        }
    }
}
