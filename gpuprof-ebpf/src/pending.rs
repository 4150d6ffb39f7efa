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

/// An event of the running thread that starts with a `StackEvent`, while it is being made.
pub struct PendingEvent {
    guard: SlotGuard,
    pub scratch: &'static mut Scratch,
}

impl PendingEvent {
    /// The `StackEvent` is blank, but for its header and what it says of thinning.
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
        let stack_event = &mut scratch.event.stack_event;
        copy_words(stack_event, &bytemuck::Zeroable::zeroed());
        stack_event.header = Header { kind, pid, tid, drops: 0, time: 0 };
        stack_event.block_position = block_position;
        if let Some(thinning) = sampling::of_thread(tid) {
            stack_event.skipped = thinning.skipped;
        }
        Some(Self { guard, scratch })
    }

    #[inline(always)]
    pub fn stack_event(&mut self) -> &mut StackEvent {
        &mut self.scratch.event.stack_event
    }

    /// The `StackEvent` must have its registers and flags. `context` is for the kernel's frames, if wanted.
    #[inline(always)]
    pub fn add_stacks(&mut self, context: Option<*mut c_void>) {
        let Scratch { event: Call { stack_event, .. }, snapshot, .. } = self.scratch;
        snapshot.start_at(stack_event.registers.sp);
        if add_known_stacks(self.guard.slot) == 0
            && native_stack::send(stack_event, context).is_some()
        {
            stack_event.flags |= flag::HAS_NATIVE_STACK;
            if let Some(sent) = sent::entry(stack_event.native_stack_id) {
                *sent = stack_event.native_stack_id;
            }
        }
    }

    /// Sends as much as an `Event` has. Its time is now, unless it has one. Returns false if it was dropped.
    #[inline(always)]
    pub fn send<Event>(self, priority: Priority) -> bool {
        let Scratch { event, started, .. } = self.scratch;
        let header = &mut event.stack_event.header;
        let time = now();
        header.drops = ring::drops_of(header.tid);
        if header.time == 0 {
            header.time = time;
        }
        event.stack_event.cost = time.wrapping_sub(*started);
        let bytes = &bytemuck::bytes_of(event)[..size_of::<Event>()];
        ring::send_bytes(priority, event.stack_event.header.tid, bytes)
    }
}

/// Returns zero if the agent needs a copy of the native stack.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_known_stacks(slot: u32) -> u32 {
    python_stack::take_stack(slot);
    let Some(scratch) = scratch(slot) else { return 0 };
    if scratch.event.stack_event.flags & flag::WITHOUT_NATIVE_STACK != 0
        || known_stacks::recognise(slot, scratch.salt, &mut scratch.event.stack_event)
    {
        return 1;
    }
    // A second copy on its way would only take the room of another stack's first.
    let id = scratch.event.stack_event.native_stack_id;
    let was_sent = id != 0 && sent::entry(id).is_some_and(|sent| *sent == id);
    if !was_sent || !ring::is_backed_up() {
        return 0;
    }
    scratch.event.stack_event.flags |= flag::ASSUMED;
    1
}
