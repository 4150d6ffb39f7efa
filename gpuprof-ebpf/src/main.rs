//! gpuprof's eBPF program. It must pass the verifier of Linux 5.10.
//!
//! It reports instants, and the agent pairs them. The timer and scheduler hooks never update a hash
//! map, whose locks have hung large hosts from there.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod collector;
mod exits;
mod hooks;
mod kernel;
mod machine;
mod meters;
mod mirror;
mod native;
mod peek;
mod place;
mod ring;
mod scratch;
mod sent;
mod skim;
mod stack;
mod targets;
mod words;

// The helpers that read memory are only offered to GPL-compatible programs.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses this loop, so a program that can panic does not load.
    loop {}
}
