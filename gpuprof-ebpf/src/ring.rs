//! Sends events to the agent, and counts those that do not fit.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::{PerCpuArray, RingBuf},
};
use bytemuck::Pod;
use gpuprof_common::maps::{Dropped, RING_BYTES};

use crate::scratch::atomic_add;

#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

#[map]
static DROPPED: PerCpuArray<u64> = PerCpuArray::with_max_entries(Dropped::ALL.len() as u32, 0);

/// The agent polls on a timer. Waking it costs the job an interrupt, so only a burst does that.
const WAKE_AT: u64 = RING_BYTES as u64 / 8;
const WAKE_BAND: u64 = 16 << 10;
/// The rest is kept for urgent events, so that a flood never hides a new process.
const ROUTINE_LIMIT: u64 = RING_BYTES as u64 / 16 * 15;

#[inline(always)]
pub fn count(cause: Dropped) {
    if let Some(counter) = DROPPED.get_ptr_mut(cause as u32) {
        // SAFETY: the pointer is to a map value.
        unsafe { atomic_add(counter, 1) };
    }
}

/// The flags to submit a routine record with, or `None` if there is no room for one.
#[inline(always)]
pub fn routine_flags() -> Option<u64> {
    let waiting = EVENTS.query(BPF_RB_AVAIL_DATA.into());
    let wake = waiting.wrapping_sub(WAKE_AT) < WAKE_BAND;
    let flags = if wake { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    (waiting < ROUTINE_LIMIT).then_some(flags.into())
}

/// Sends a record, leaving it to the caller to account for a failure.
#[inline(always)]
pub fn try_send(bytes: &[u8]) -> Option<()> {
    EVENTS.output::<[u8]>(bytes, routine_flags()?).ok()
}

/// Sends an event that can wait for the agent's next poll.
#[inline(always)]
pub fn send(event: &impl Pod) {
    if try_send(bytemuck::bytes_of(event)).is_none() {
        count(Dropped::RingFull);
    }
}

/// Sends an event that the agent must act on now.
#[inline(always)]
pub fn send_urgent<T: Pod>(event: &T) {
    if EVENTS.output::<T>(event, BPF_RB_FORCE_WAKEUP.into()).is_err() {
        count(Dropped::RingFull);
    }
}
