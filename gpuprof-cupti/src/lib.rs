//! The library behind `--kernel-times`, and what it shares with the agent.
//!
//! libcuda loads it into the job. It must never hurt that job, so it has no standard library, no
//! path that panics, no open file, and no call that waits for the agent.

#![no_std]

pub mod abi;
pub mod injected;
pub mod messages;
pub mod ring;

/// This crate as a shared library.
#[cfg(not(injected))]
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libgpuprof_cupti.so"));

/// libcuda calls this during `cuInit`. Failing would not help the job, so it never does.
#[cfg(injected)]
#[unsafe(export_name = "InitializeInjection")]
extern "C" fn initialize_injection() -> core::ffi::c_int {
    injected::start();
    1
}

/// A test sees to it that nothing leads here.
#[cfg(injected)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
