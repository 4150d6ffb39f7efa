//! The threads whose events the agent has asked to thin.

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE, helpers::generated::bpf_get_prandom_u32, macros::map, maps::Array,
};
use gpuprof_common::thinning::{
    BlockPosition, EventGroup, GlobalSampling, MAX_GROUPS, SAMPLING_SLOTS, ThreadSampling,
    sampling_slot,
};

use crate::verifier::at_most;

#[map]
static THREAD_SAMPLING: Array<ThreadSampling> =
    Array::with_max_entries(SAMPLING_SLOTS, BPF_F_MMAPABLE);

#[map]
static GLOBAL_SAMPLING: Array<GlobalSampling> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[inline(always)]
pub fn of_thread(tid: u32) -> Option<&'static mut ThreadSampling> {
    // SAFETY: the map outlives the program, and only this thread's own hooks write its counts.
    let thinning = unsafe { &mut *THREAD_SAMPLING.get_ptr_mut(sampling_slot(tid))? };
    (thinning.tid == tid && tid != 0).then_some(thinning)
}

#[inline(always)]
pub fn global() -> Option<&'static mut GlobalSampling> {
    // SAFETY: the map outlives the program, and a racing write of one word is harmless.
    GLOBAL_SAMPLING.get_ptr_mut(0).map(|global| unsafe { &mut *global })
}

/// The group with this key. It is [`MAX_GROUPS`] if there is none.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_group(tid: u32, key: u64) -> u32 {
    let found = of_thread(tid)
        .and_then(|thinning| thinning.groups.iter().position(|group| group.key == key));
    found.unwrap_or(MAX_GROUPS) as u32
}

#[inline(always)]
pub fn count_event(group: &mut EventGroup, index: u32, now: u64) -> Option<BlockPosition> {
    // SAFETY: the helper takes no arguments.
    group.count_event(index, now, || unsafe { bpf_get_prandom_u32() })
}

#[inline(always)]
pub fn group(thinning: &mut ThreadSampling, index: u32) -> Option<&mut EventGroup> {
    let index = at_most(index.into(), MAX_GROUPS as u64 - 1)?;
    // SAFETY: it is in range.
    Some(unsafe { thinning.groups.get_unchecked_mut(index as usize) })
}
