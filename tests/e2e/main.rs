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

/// Runs the function `$check` on each case of a slow matrix, as two tests: `$check::sample` has the
/// cases that CI runs, and `$check::rest` those that only `--long` does.
macro_rules! matrix {
    ($check:ident, $load:expr, sample: $sample:expr, rest: $rest:expr $(,)?) => {
        mod $check {
            use super::*;

            #[test]
            fn sample() {
                share_cpus($load);
                $sample.into_iter().for_each($check);
            }

            #[test]
            #[ignore = "long: the rest of a matrix"]
            fn rest() {
                share_cpus($load);
                $rest.into_iter().for_each($check);
            }
        }
    };
}

/// A [`matrix`] of all supported Pythons, whose sample is the system's and these versions.
macro_rules! python_matrix {
    ($check:ident, $load:expr, sample: $versions:expr) => {
        matrix!($check, $load, sample: some_pythons(&$versions), rest: other_pythons(&$versions));
    };
}

mod budget;
mod clients;
mod collection;
mod copies;
mod devices;
mod diff;
mod distributed;
mod dump;
mod estimate;
mod exports;
mod files;
mod findings;
mod fuse;
mod gpu;
mod gpu_check;
mod gpu_waits;
mod interpreters;
mod kernel_times;
mod kernels;
mod machines;
mod memory;
mod native;
mod no_ebpf;
mod overlays;
mod ownership;
mod packages;
mod page;
mod processes;
mod real_software;
mod replays;
mod report;
mod return_probes;
mod roles;
mod running;
mod safety;
mod secrets;
mod sources;
mod stacks;
mod support;
mod targets;
mod top;
mod torch_findings;
mod torch_names;
mod torch_runtime;
mod torch_terms;
mod torch_waits;
mod traces;
mod untrusted;
mod waits;
