//! Helpers for calls through the raw bindings.

use nvml_wrapper::{Device, error::nvml_try};
use nvml_wrapper_sys::bindings::{
    nvmlDevice_t, nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE as INSUFFICIENT_SIZE, nvmlReturn_t,
};

use crate::nvml::failure::Failure;

/// The lengths to try for a list. Asking for its length first would take the driver's lock twice.
const CAPACITIES: [u32; 2] = [256, 16_384];

pub type Getter<T> = unsafe extern "C" fn(nvmlDevice_t, *mut T) -> nvmlReturn_t;

/// A function of the bindings, if this driver has it. The bindings' methods panic if it does not.
pub fn symbol<F: Copy, E>(loaded: &Result<F, E>) -> Result<F, Failure> {
    loaded.as_ref().copied().map_err(|_| Failure::NoFunction)
}

pub fn check(status: nvmlReturn_t) -> Result<(), Failure> {
    Ok(nvml_try(status)?)
}

pub fn handle(device: &Device<'_>) -> nvmlDevice_t {
    // SAFETY: NVML is never shut down, so a handle stays valid.
    unsafe { device.handle() }
}

/// Calls a function that writes one number about a device.
pub fn get<T: Default, E>(
    device: &Device<'_>,
    getter: &Result<Getter<T>, E>,
) -> Result<T, Failure> {
    let mut value = T::default();
    // SAFETY: the handle is NVML's, and such a function writes one value.
    check(unsafe { symbol(getter)?(handle(device), &mut value) })?;
    Ok(value)
}

/// Falls back on an older function where the driver lacks the newer.
pub fn or_older<T>(
    newer: Result<T, Failure>,
    older: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    if newer.as_ref().is_err_and(|failure| failure.is_too_new()) { older() } else { newer }
}

/// Calls `list` with a capacity that nearly always suffices, and again with a huge one if not.
pub fn with_enough_capacity<T>(list: impl Fn(u32) -> Result<T, Failure>) -> Result<T, Failure> {
    match list(CAPACITIES[0]) {
        Err(Failure::Status(INSUFFICIENT_SIZE)) => list(CAPACITIES[1]),
        result => result,
    }
}
