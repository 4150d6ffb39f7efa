//! Runs the built binary on real processes, with real eBPF, and compares with what they report.

/// The value of `$needed`, or else an early return from a test that cannot run here.
macro_rules! need {
    ($needed:expr) => {
        match $needed {
            Some(value) => value,
            None => return,
        }
    };
}

mod dump;
mod files;
mod gpu;
mod interpreters;
mod native;
mod no_ebpf;
mod old_kernel;
mod processes;
mod real_software;
mod running;
mod stacks;
mod support;
mod targets;
mod waits;
