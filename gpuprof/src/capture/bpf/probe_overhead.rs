//! Measures what an event costs here even if it is skipped, by making some of our own.
//!
//! It varies tenfold between machines, and the eBPF program cannot see it.

use std::{arch::naked_asm, hint::black_box, time::Instant};

use gpuprof_common::thinning::{SWITCH_GROUP, key_of_ioctl};

use super::sampling::{SamplingSlot, SamplingTable};
use crate::demangle::{self, Detail};

const BATCHES: usize = 15;
/// The cost of a trap is the mean of about this many timings.
const TIMINGS_IN_MEAN: u64 = 8;
const NO_FILE: i32 = -1;
const REQUEST: u32 = 0;

/// In nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProbeOverhead {
    /// What every probed call costs, if the kernel emulates the probed instruction and if not.
    pub emulated: u64,
    pub stepped: u64,
    /// What the return probe adds to a call that is sent.
    pub of_return: u64,
    pub ioctl: u64,
    /// A context switch, with the system calls that go to sleep and that wake.
    pub switch: u64,
    /// How often the traps have been timed.
    timings: u64,
}

/// How long two system calls take: one that no hook looks into, and an ioctl.
#[derive(Clone, Copy)]
pub struct SystemCalls([u64; 2]);

impl SystemCalls {
    pub fn time() -> Self {
        // SAFETY: there is no such file, so it does nothing.
        let ioctl = || unsafe { libc::ioctl(NO_FILE, REQUEST as _) };
        Self([
            median(|| time(50, || _ = nix::unistd::getppid())),
            median(|| time(50, || _ = ioctl())),
        ])
    }
}

#[unsafe(naked)]
extern "C" fn emulated() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("je 2f", "2:", "ret");
    #[cfg(target_arch = "aarch64")]
    naked_asm!("b.eq 2f", "2:", "ret");
}

#[unsafe(naked)]
extern "C" fn stepped() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("sub rsp, 8", "add rsp, 8", "ret");
    #[cfg(target_arch = "aarch64")]
    naked_asm!("sub sp, sp, 16", "add sp, sp, 16", "ret");
}

/// These need the usual probes for traps to be timed.
pub const TIMED_FUNCTIONS: [*const (); 2] = [emulated as _, stepped as _];

impl ProbeOverhead {
    /// `unhooked` is from before the hooks went on. Traps start at their cost in a virtual machine.
    pub fn of_hooks(unhooked: SystemCalls, table: &SamplingTable) -> Self {
        let _slot = skip_events(table, key_of_ioctl(NO_FILE as u32, REQUEST));
        let hooked = SystemCalls::time();
        let [plain, ioctl] = [0, 1].map(|call| hooked.0[call].saturating_sub(unhooked.0[call]));
        // The scheduler's two hooks do about as much as an ioctl's.
        let switch = ioctl + 2 * plain;
        Self { emulated: 1_500, stepped: 11_000, of_return: 0, ioctl, switch, timings: 0 }
    }

    /// Takes a few milliseconds. `declines_returns` is whether skipped calls have no return probe.
    pub fn time_traps(&mut self, table: &SamplingTable, declines_returns: bool) {
        self.timings += 1;
        let known = self.timings.min(TIMINGS_IN_MEAN) - 1;
        for (cost, function, calls) in
            [(&mut self.emulated, emulated as extern "C" fn(), 20), (&mut self.stepped, stepped, 3)]
        {
            let _slot = skip_events(table, function as usize as u64);
            let added = median(|| {
                let both = time(calls, || {
                    function();
                    other_work();
                });
                both.saturating_sub(time(calls, other_work))
            });
            *cost = (*cost * known + added) / (known + 1);
        }
        self.of_return = if declines_returns { self.emulated } else { 0 };
        log::debug!("{self:?}");
    }
}

/// While it lives, this thread's events with this key are skipped, as a job's would be.
fn skip_events(table: &SamplingTable, key: u64) -> Option<SamplingSlot> {
    const GROUP: usize = SWITCH_GROUP + 1;
    let slot = table.claim(nix::unistd::gettid().as_raw() as u32)?;
    slot.assign(GROUP, key, 0, false);
    slot.set_block(GROUP, u32::MAX);
    Some(slot)
}

/// Stands for an interpreter between two calls. It and the kernel push each other out of the caches
/// and branch predictors, so a trap in a bare loop would seem too cheap.
fn other_work() {
    black_box(demangle::cpp(
        black_box("_ZN4work4stepIfLi4EEEvPKT_RKSt6vectorIlSaIlEEi"),
        Detail::Full,
        256,
    ));
}

fn time(calls: u32, mut event: impl FnMut()) -> u64 {
    let start = Instant::now();
    (0..calls).for_each(|_| event());
    (start.elapsed() / calls).as_nanos() as u64
}

fn median(mut batch: impl FnMut() -> u64) -> u64 {
    let mut batches: [_; BATCHES] = std::array::from_fn(|_| batch());
    *batches.select_nth_unstable(BATCHES / 2).1
}
