//! CUPTI's functions.

use core::ffi::{CStr, c_char, c_void};

use super::c;
use crate::abi;

type Status = u32;
type Request = extern "C" fn(&mut *mut u8, &mut usize, &mut usize);
type Complete = extern "C" fn(usize, u32, *mut u8, usize, usize);
type Callback = extern "C" fn(usize, u32, u32, usize);

macro_rules! functions {
    ($($field:ident = $symbol:literal: $type:ty,)*) => {
        #[derive(Clone, Copy)]
        pub struct Cupti {
            $(pub $field: $type,)*
        }

        impl Cupti {
            /// Fails with the name of a function that the library lacks.
            ///
            /// # Safety
            ///
            /// `library` must be the handle of a libcupti that stays loaded.
            pub unsafe fn bind(library: *mut c_void) -> Result<Self, &'static CStr> {
                Ok(Self {$(
                    // SAFETY: CUPTI's function of that name has that type.
                    $field: unsafe {
                        let address = c::dlsym(library, $symbol.as_ptr());
                        core::mem::transmute::<*mut c_void, Option<$type>>(address).ok_or($symbol)?
                    },
                )*})
            }
        }
    };
}

functions! {
    get_version = c"cuptiGetVersion": extern "C" fn(&mut u32) -> Status,
    result_name = c"cuptiGetResultString": extern "C" fn(Status, &mut *const c_char) -> Status,
    timestamp = c"cuptiGetTimestamp": extern "C" fn(&mut u64) -> Status,
    subscribe = c"cuptiSubscribe": extern "C" fn(&mut usize, Callback, usize) -> Status,
    unsubscribe = c"cuptiUnsubscribe": extern "C" fn(usize) -> Status,
    function_name = c"cuptiGetCallbackName": extern "C" fn(u32, u32, &mut *const c_char) -> Status,
    set_thread_ids = c"cuptiSetThreadIdType": extern "C" fn(u32) -> Status,
    register = c"cuptiActivityRegisterCallbacks": extern "C" fn(Request, Complete) -> Status,
    enable = c"cuptiActivityEnable": extern "C" fn(u32) -> Status,
    disable = c"cuptiActivityDisable": extern "C" fn(u32) -> Status,
    flush = c"cuptiActivityFlushAll": extern "C" fn(u32) -> Status,
    next_record = c"cuptiActivityGetNextRecord": unsafe extern "C" fn(*mut u8, usize, &mut *const u32) -> Status,
    dropped = c"cuptiActivityGetNumDroppedRecords": extern "C" fn(usize, u32, &mut usize) -> Status,
}

impl Cupti {
    /// Zero if it will not say, as 13.5 does without NVIDIA's driver.
    pub fn version(&self) -> u32 {
        let mut version = 0;
        if (self.get_version)(&mut version) == 0 { version } else { 0 }
    }

    /// Subscribes only to ask. Staying subscribed would shut the job's own profiler out.
    pub fn is_taken(&self) -> bool {
        extern "C" fn ignore(_: usize, _: u32, _: u32, _: usize) {}
        let mut subscriber = 0;
        let status = (self.subscribe)(&mut subscriber, ignore, 0);
        if status == 0 {
            (self.unsubscribe)(subscriber);
        }
        status == abi::ERROR_TAKEN
    }

    pub fn name_of_result(&self, status: Status) -> &'static [u8] {
        let mut name = c"it has no name".as_ptr();
        (self.result_name)(status, &mut name);
        // SAFETY: CUPTI's names are static.
        unsafe { c::bytes_at(name) }
    }

    pub fn name_of_function(&self, domain: u32, function: u32) -> &'static [u8] {
        let mut name = core::ptr::null();
        let is_known = (self.function_name)(domain, function, &mut name) == 0;
        // SAFETY: CUPTI's names are static.
        if is_known { unsafe { c::bytes_at(name) } } else { &[] }
    }

    /// What to add to CUPTI's times, wrapping, to put them on the monotonic clock.
    ///
    /// CUPTI's clock is left as it is, since a profiler that takes it over would expect that.
    pub fn clock_offset(&self) -> u64 {
        let measure = |_| {
            let before = c::monotonic();
            let mut own = 0;
            (self.timestamp)(&mut own);
            let uncertainty = c::monotonic().wrapping_sub(before);
            (uncertainty, before.wrapping_add(uncertainty / 2).wrapping_sub(own))
        };
        (0..4).map(measure).min().map_or(0, |(_, offset)| offset)
    }
}
