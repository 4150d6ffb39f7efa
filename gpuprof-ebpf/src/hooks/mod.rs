//! The entry points, a file for each kind of hook.

mod driver;
mod lifecycle;
mod real_inode;
mod scheduler;
mod syscall;
mod timer;

use core::ffi::c_void;

use gpuprof_common::{
    events::{Call, Header, Point, flag},
    thinning::Pick,
};

use crate::{
    kernel::now,
    meters, native, place,
    ring::{self, Priority},
    scratch::{Claim, Scratch, scratch},
    sent, stack,
    targets::Watched,
    words,
};

/// An event of the running thread that starts with a point, while it is being made.
struct Draft {
    claim: Claim,
    scratch: &'static mut Scratch,
}

impl Draft {
    /// The point is blank, but for its header, its pick and what has been skipped.
    #[inline(always)]
    fn new(kind: u32, thread: Watched, started: u64, pick: Pick) -> Option<Self> {
        let pid = thread.ids.pid;
        let tid = thread.ids.tid;
        let claim = Claim::any();
        let Some((scratch, claim)) = claim.and_then(|claim| Some((scratch(claim.slot)?, claim)))
        else {
            ring::count_drop(Priority::Routine, tid);
            return None;
        };
        (scratch.started, scratch.salt) = (started, sent::salt(pid, thread.generation));
        let point = &mut scratch.event.point;
        words::copy(point, &bytemuck::Zeroable::zeroed());
        point.header = Header { kind, pid, tid, drops: 0, time: 0 };
        point.pick = pick;
        if let Some(meter) = meters::of(tid) {
            point.skipped = meter.skipped;
        }
        Some(Self { claim, scratch })
    }

    #[inline(always)]
    fn point(&mut self) -> &mut Point {
        &mut self.scratch.event.point
    }

    /// The point must have its registers and flags. `context` is for the kernel's frames, if wanted.
    #[inline(always)]
    fn add_stacks(&mut self, context: Option<*mut c_void>) {
        let Scratch { event: Call { point, .. }, mirror, .. } = self.scratch;
        mirror.start_at(point.registers.sp);
        if add_known_stacks(self.claim.slot) == 0 && native::send(point, context).is_some() {
            point.flags |= flag::HAS_NATIVE_STACK;
            if let Some(sent) = sent::entry(point.place) {
                *sent = point.place;
            }
        }
    }

    /// Sends as much as an `Event` has. It is dated now, unless it has a date.
    #[inline(always)]
    fn send<Event>(self, rank: Priority) {
        let Scratch { event, started, .. } = self.scratch;
        let header = &mut event.point.header;
        let time = now();
        header.drops = ring::drops_of(header.tid);
        if header.time == 0 {
            header.time = time;
        }
        event.point.cost = time.wrapping_sub(*started);
        let bytes = &bytemuck::bytes_of(event)[..size_of::<Event>()];
        ring::send_bytes(rank, event.point.header.tid, bytes);
    }
}

/// Returns zero if the agent needs a copy of the native stack.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_known_stacks(slot: u32) -> u32 {
    stack::take_stack(slot);
    let Some(scratch) = scratch(slot) else { return 0 };
    if place::recognise(slot, scratch.salt, &mut scratch.event.point) {
        return 1;
    }
    // A second copy on its way would only take the room of another place's first.
    let place = scratch.event.point.place;
    let was_sent = place != 0 && sent::entry(place).is_some_and(|sent| *sent == place);
    if !was_sent || !ring::is_backed_up() {
        return 0;
    }
    scratch.event.point.flags |= flag::ASSUMED;
    1
}
