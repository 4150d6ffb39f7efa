//! gpuprof's eBPF program. It must pass the verifier of Linux 5.10.
//!
//! It reports instants, and the agent pairs them. The timer and scheduler hooks never update a hash
//! map, whose locks have hung large hosts from there.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod arguments;
mod collector;
mod exits;
mod fingerprint;
mod hooks;
mod kernel;
mod known_stacks;
mod machine;
mod memory;
mod native_stack;
mod pending;
mod python_stack;
mod ring;
mod sampling;
mod scratch;
mod sent;
mod snapshot;
mod targets;
mod verifier;

// The helpers that read memory are only offered to GPL-compatible programs.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses this loop, so a program that can panic does not load.
    loop {}
}
