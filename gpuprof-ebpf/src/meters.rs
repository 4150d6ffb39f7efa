//! The threads whose events the agent has asked to thin.

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE, helpers::generated::bpf_get_prandom_u32, macros::map, maps::Array,
};
use gpuprof_common::thinning::{
    Gates, METERS as COUNT, Pick, STRATA, Stratum, ThreadSampling, meter_slot,
};

use crate::mirror::at_most;

#[map]
static METERS: Array<ThreadSampling> = Array::with_max_entries(COUNT, BPF_F_MMAPABLE);

#[map]
static GATES: Array<Gates> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[inline(always)]
pub fn of(tid: u32) -> Option<&'static mut ThreadSampling> {
    // SAFETY: the map outlives the program, and only this thread's own hooks write its counts.
    let meter = unsafe { &mut *METERS.get_ptr_mut(meter_slot(tid))? };
    (meter.tid == tid && tid != 0).then_some(meter)
}

#[inline(always)]
pub fn gates() -> Option<&'static mut Gates> {
    // SAFETY: the map outlives the program, and a racing write of one word is harmless.
    GATES.get_ptr_mut(0).map(|gates| unsafe { &mut *gates })
}

/// The stratum with this key. It is [`STRATA`] if there is none.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_stratum(tid: u32, key: u64) -> u32 {
    let found = of(tid).and_then(|meter| meter.strata.iter().position(|it| it.key == key));
    found.unwrap_or(STRATA) as u32
}

#[inline(always)]
pub fn admit(stratum: &mut Stratum, index: u32, now: u64) -> Option<Pick> {
    // SAFETY: the helper takes no arguments.
    stratum.admit(index, now, || unsafe { bpf_get_prandom_u32() })
}

#[inline(always)]
pub fn stratum(meter: &mut ThreadSampling, index: u32) -> Option<&mut Stratum> {
    let index = at_most(index.into(), STRATA as u64 - 1)?;
    // SAFETY: it is in range.
    Some(unsafe { meter.strata.get_unchecked_mut(index as usize) })
}
