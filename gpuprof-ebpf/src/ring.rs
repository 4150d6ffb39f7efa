//! Sends events to the agent, and counts those that do not fit.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::{Array, PerCpuArray, RingBuf},
};
use bytemuck::Pod;
use gpuprof_common::{
    events::{Header, TensorDrops},
    maps::{DROP_SLOTS, Dropped, drop_slot},
};

use crate::{kernel::ring_bytes, verifier::atomic_add};

/// The agent sets its size.
#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(0, 0);

#[map]
static DROPPED: PerCpuArray<u64> = PerCpuArray::with_max_entries(Dropped::ALL.len() as u32, 0);

/// Tells the agent not to pair the events on either side of a dropped one.
#[map]
static THREAD_DROPS: Array<u64> = Array::with_max_entries(DROP_SLOTS, 0);

/// [`TensorDrops`] by process. They tell the agent which tensors may have been freed unseen.
#[map]
static TENSOR_DROPS: Array<u64> = Array::with_max_entries(DROP_SLOTS, 0);

/// The agent polls on a timer. Waking it costs the job an interrupt, so only a burst does that.
const WAKE_AT: u64 = 1 << 20;
const WAKE_BAND: u64 = 16 << 10;

/// How full the ring may be for an event to go in, in 32nds. The rest is kept for urgent ones, so that
/// a flood never hides a new process.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Priority {
    Routine = 28,
    HugeTensor = 30,
    /// Later events cannot be understood without it.
    Bookkeeping = 31,
}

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
fn count_dropped_event<Event: Pod>(event: &Event) {
    const { assert!(size_of::<Event>() >= size_of::<Header>() && align_of::<Event>() == 8) };
    // SAFETY: it is large enough and aligned, and any bytes are a valid `Header`.
    let tid = unsafe { (*core::ptr::from_ref(event).cast::<Header>()).tid };
    count_drop(Priority::Routine, tid);
}

#[inline(always)]
pub fn count_drop(priority: Priority, tid: u32) {
    count(Dropped::RingFull);
    if priority == Priority::Bookkeeping {
        count(Dropped::Bookkeeping);
    }
    if let Some(counter) = THREAD_DROPS.get_ptr_mut(drop_slot(tid)) {
        // SAFETY: the pointer is to a map value.
        unsafe { atomic_add(counter, 1) };
    }
}

#[inline(always)]
pub fn tensor_drops_of(pid: u32) -> u64 {
    TENSOR_DROPS.get(drop_slot(pid)).copied().unwrap_or(0)
}

#[inline(always)]
pub fn count_tensor_drop(priority: Priority, pid: u32) {
    let is_huge = priority == Priority::HugeTensor;
    let one = TensorDrops { lesser: (!is_huge).into(), huge: is_huge.into() };
    if let Some(counter) = TENSOR_DROPS.get_ptr_mut(drop_slot(pid)) {
        // SAFETY: the pointer is to a map value.
        unsafe { atomic_add(counter, bytemuck::must_cast(one)) };
    }
}

/// The flags to submit a routine record with, or `None` if there is no room for one.
#[inline(always)]
pub fn routine_flags() -> Option<u64> {
    flags(Priority::Routine)
}

#[inline(always)]
fn flags(priority: Priority) -> Option<u64> {
    let waiting = EVENTS.query(BPF_RB_AVAIL_DATA.into());
    let wake = waiting.wrapping_sub(WAKE_AT) < WAKE_BAND;
    let flags = if wake { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    (waiting < ring_bytes() / 32 * priority as u64).then_some(flags.into())
}

/// Whether there is room for a copy of a native stack, which must never crowd out events.
///
/// A copy that later events share gets more room than a sample's: they all depend on it.
#[inline(always)]
pub fn has_room_for_copy(is_shared: bool) -> bool {
    let eighths = if is_shared { 5 } else { 3 };
    EVENTS.query(BPF_RB_AVAIL_DATA.into()) < ring_bytes() / 8 * eighths
}

/// Whether the agent has been woken for a burst, and has not caught up yet.
#[inline(always)]
pub fn is_backed_up() -> bool {
    EVENTS.query(BPF_RB_AVAIL_DATA.into()) > WAKE_AT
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
        count_dropped_event(event);
    }
}

/// Returns false if it was dropped.
#[inline(always)]
pub fn send_bytes(priority: Priority, tid: u32, bytes: &[u8]) -> bool {
    let sent = flags(priority).and_then(|flags| EVENTS.output::<[u8]>(bytes, flags).ok());
    if sent.is_none() {
        count_drop(priority, tid);
    }
    sent.is_some()
}

/// Sends an event that is written straight into the ring. `fill` must set all of it.
#[inline(always)]
pub fn send_filled<Event: Pod>(priority: Priority, tid: u32, fill: impl FnOnce(&mut Event)) {
    let Some(flags) = flags(priority) else { return count_drop(priority, tid) };
    let Some(mut entry) = EVENTS.reserve::<Event>(0) else { return count_drop(priority, tid) };
    // SAFETY: ring memory is initialised, and any bytes are a valid event.
    fill(unsafe { entry.assume_init_mut() });
    entry.submit(flags);
}

/// Sends an event that the agent must act on now.
#[inline(always)]
pub fn send_urgent<T: Pod>(event: &T) {
    if EVENTS.output::<T>(event, BPF_RB_FORCE_WAKEUP.into()).is_err() {
        count_dropped_event(event);
    }
}
