//! Builds an event that has stacks.

use core::ffi::c_void;

use gpuprof_common::{
    events::{Call, Header, StackEvent, flag},
    thinning::BlockPosition,
};

use crate::{
    kernel::now,
    known_stacks, native_stack, python_stack,
    ring::{self, Priority},
    sampling,
    scratch::{Scratch, SlotGuard, scratch},
    sent,
    targets::TracedThread,
    verifier::copy_words,
};

/// An event of the running thread that starts with a point, while it is being made.
pub struct PendingEvent {
    guard: SlotGuard,
    pub scratch: &'static mut Scratch,
}

impl PendingEvent {
    /// The point is blank, but for its header and what it says of thinning.
    #[inline(always)]
    pub fn new(
        kind: u32,
        thread: TracedThread,
        started: u64,
        block_position: BlockPosition,
    ) -> Option<Self> {
        let pid = thread.ids.pid;
        let tid = thread.ids.tid;
        let guard = SlotGuard::any();
        let Some((scratch, guard)) = guard.and_then(|guard| Some((scratch(guard.slot)?, guard)))
        else {
            ring::count_drop(Priority::Routine, tid);
            return None;
        };
        (scratch.started, scratch.salt) = (started, sent::salt(pid, thread.generation));
        let point = &mut scratch.event.point;
        copy_words(point, &bytemuck::Zeroable::zeroed());
        point.header = Header { kind, pid, tid, drops: 0, time: 0 };
        point.block_position = block_position;
        if let Some(thinning) = sampling::of_thread(tid) {
            point.skipped = thinning.skipped;
        }
        Some(Self { guard, scratch })
    }

    #[inline(always)]
    pub fn point(&mut self) -> &mut StackEvent {
        &mut self.scratch.event.point
    }

    /// The point must have its registers and flags. `context` is for the kernel's frames, if wanted.
    #[inline(always)]
    pub fn add_stacks(&mut self, context: Option<*mut c_void>) {
        let Scratch { event: Call { point, .. }, snapshot, .. } = self.scratch;
        snapshot.start_at(point.registers.sp);
        if add_known_stacks(self.guard.slot) == 0 && native_stack::send(point, context).is_some() {
            point.flags |= flag::HAS_NATIVE_STACK;
            if let Some(sent) = sent::entry(point.native_stack_id) {
                *sent = point.native_stack_id;
            }
        }
    }

    /// Sends as much as an `Event` has. Its time is now, unless it has one.
    #[inline(always)]
    pub fn send<Event>(self, priority: Priority) {
        let Scratch { event, started, .. } = self.scratch;
        let header = &mut event.point.header;
        let time = now();
        header.drops = ring::drops_of(header.tid);
        if header.time == 0 {
            header.time = time;
        }
        event.point.cost = time.wrapping_sub(*started);
        let bytes = &bytemuck::bytes_of(event)[..size_of::<Event>()];
        ring::send_bytes(priority, event.point.header.tid, bytes);
    }
}

/// Returns zero if the agent needs a copy of the native stack.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_known_stacks(slot: u32) -> u32 {
    python_stack::take_stack(slot);
    let Some(scratch) = scratch(slot) else { return 0 };
    if known_stacks::recognise(slot, scratch.salt, &mut scratch.event.point) {
        return 1;
    }
    // A second copy on its way would only take the room of another stack's first.
    let id = scratch.event.point.native_stack_id;
    let was_sent = id != 0 && sent::entry(id).is_some_and(|sent| *sent == id);
    if !was_sent || !ring::is_backed_up() {
        return 0;
    }
    scratch.event.point.flags |= flag::ASSUMED;
    1
}
