//! Sends events to the agent, and counts those that do not fit.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::{Array, PerCpuArray, RingBuf},
};
use bytemuck::Pod;
use gpuprof_common::{
    events::Header,
    maps::{DROP_SLOTS, Dropped, RING_BYTES, drop_slot},
};

use crate::scratch::atomic_add;

#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

#[map]
static DROPPED: PerCpuArray<u64> = PerCpuArray::with_max_entries(Dropped::ALL.len() as u32, 0);

/// Tells the agent not to pair the events on either side of a dropped one.
#[map]
static THREAD_DROPS: Array<u64> = Array::with_max_entries(DROP_SLOTS, 0);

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

#[inline(always)]
pub fn drops_of(tid: u32) -> u32 {
    THREAD_DROPS.get(drop_slot(tid)).map_or(0, |&drops| drops as u32)
}

/// Counts an event, which must start with its header, as dropped.
#[inline(always)]
fn count_event<Event: Pod>(event: &Event) {
    const { assert!(size_of::<Event>() >= size_of::<Header>() && align_of::<Event>() == 8) };
    // SAFETY: it is large enough and aligned, and any bytes are a valid `Header`.
    let tid = unsafe { (*core::ptr::from_ref(event).cast::<Header>()).tid };
    count(Dropped::RingFull);
    if let Some(counter) = THREAD_DROPS.get_ptr_mut(drop_slot(tid)) {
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

/// Whether there is room for copies of native stacks, which must never crowd out events.
#[inline(always)]
pub fn has_room_to_spare() -> bool {
    EVENTS.query(BPF_RB_AVAIL_DATA.into()) < u64::from(RING_BYTES) / 2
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
        count_event(event);
    }
}

/// Sends an event that the agent must act on now.
#[inline(always)]
pub fn send_urgent<T: Pod>(event: &T) {
    if EVENTS.output::<T>(event, BPF_RB_FORCE_WAKEUP.into()).is_err() {
        count_event(event);
    }
}
