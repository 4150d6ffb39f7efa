//! Takes the running thread's Python stack, and sends it only if the agent has not had it.
//!
//! The `extern "C"` functions are global in BTF. The verifier checks such a function once, not at
//! every call, which is what lets a loop of a thousand steps load on Linux 5.10. They can take only
//! integers there, hence the slot numbers. Calls nest 8 deep at most, and share 512 bytes of stack.

use aya_ebpf::helpers::bpf_get_current_uid_gid;
use aya_log_ebpf::debug;
use gpuprof_common::{
    events::{
        Excerpt, Header, LOST_STACK, MAX_FRAMES, MAX_STEPS, NO_STACK, NewCode, NewStack, PAGE,
        StackHead, kind, stack_end,
    },
    mix,
    python::{Memory, RawFrame, Step},
};

use crate::{
    collector, fingerprint,
    kernel::{Ids, Task},
    memory::UserMemory,
    ring::{self, EVENTS},
    scratch::{Scratch, scratch},
    sent,
    targets::{INTERPRETERS, header},
    verifier::copy_words,
};

/// The verifier follows each turn of a loop, so two short ones load far faster than one long one.
const ROUND: usize = 32;

/// Sets the Python stack of the event in `slot`, which is the running thread's.
///
/// Samples are too rare, and too varied, to gain from a fingerprint.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn take_stack(slot: u32) -> u32 {
    let Some(scratch) = scratch(slot) else { return 0 };
    let Header { kind, pid, .. } = scratch.event.stack_event.header;
    // SAFETY: as in `targets::target`.
    let Some(python) = (unsafe { INTERPRETERS.get(pid) }) else { return 0 };
    copy_words(&mut scratch.python, python);
    let state = find_thread_state(slot);
    if state == 0 {
        return 0;
    }
    scratch.fingerprint.hash = 0;
    if kind != kind::SAMPLE && kind != kind::PREEMPTED {
        fingerprint::take_fingerprint(slot, state);
    }
    if let Some(id) = fingerprint::trusted_id(scratch) {
        scratch.event.stack_event.stack = id;
        return 0;
    }
    scratch.snapshot.clear();
    let id = walk_stack(slot, state);
    fingerprint::note_walk(scratch, id);
    scratch.event.stack_event.stack = id;
    collector::add_gc_state(slot)
}

#[inline(always)]
fn walk_stack(slot: u32, state: u64) -> u64 {
    let Some(scratch) = scratch(slot) else { return LOST_STACK };
    let Header { pid, tid, .. } = scratch.event.stack_event.header;
    scratch.real_frames = 0;
    scratch.space.stack().head = StackHead {
        header: header(kind::NEW_STACK, Ids { pid, tid }),
        id: scratch.salt,
        depth: 0,
        end: stack_end::TRUNCATED,
    };
    if scratch.walker.start(&scratch.python, state, &UserMemory).is_none() {
        scratch.space.stack().head.end = stack_end::UNREADABLE;
    } else {
        for _ in 0..MAX_STEPS.div_ceil(ROUND) {
            if walk_frames(slot) == 0 {
                break;
            }
        }
    }
    send_new_stack(slot)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_frames(slot: u32) -> u32 {
    (0..ROUND).all(|_| walk_frame(slot) != 0).into()
}

/// Walks one step. Returns zero when the walk is over.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_frame(slot: u32) -> u32 {
    let Some(scratch) = scratch(slot) else { return 0 };
    let NewStack { head, frames } = scratch.space.stack();
    let frame = match scratch.walker.step(&scratch.python, &UserMemory) {
        Step::Frame(_) if scratch.real_frames == MAX_FRAMES as u64 => return 0,
        Step::Frame(frame) => {
            scratch.real_frames += 1;
            frame
        }
        Step::Entry(address) => RawFrame::entry_mark(address),
        Step::End => {
            head.end = stack_end::COMPLETE;
            return 0;
        }
        Step::Unreadable => {
            head.end = stack_end::UNREADABLE;
            return 0;
        }
        Step::Looped => {
            (head.id, head.depth, head.end) = (scratch.salt, 0, stack_end::UNREADABLE);
            return 0;
        }
    };
    let Some(entry) = frames.get_mut(head.depth as usize) else { return 0 };
    *entry = frame;
    head.depth += 1;
    let [code, rest]: [u64; 2] = bytemuck::must_cast(frame);
    head.id = mix(mix(head.id, code), rest);
    1
}

/// The running thread's `PyThreadState`, or zero.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn find_thread_state(slot: u32) -> u64 {
    let Some(Scratch { python, snapshot, .. }) = scratch(slot) else { return 0 };
    let Some(pointer) = Task::current().thread_pointer() else { return 0 };
    snapshot.end_stack_at(pointer);
    python.thread_state(pointer, &UserMemory).unwrap_or(0)
}

/// Makes sure that the agent knows the stack in `slot`, and returns its id.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_new_stack(slot: u32) -> u64 {
    let Some(scratch) = scratch(slot) else { return LOST_STACK };
    let StackHead { id, depth, end, header } = scratch.space.stack().head;
    if scratch.real_frames == 0 && end == stack_end::COMPLETE {
        return NO_STACK;
    }
    // The top bit keeps it clear of the reserved ids.
    let id = mix(id, end.into()) | 1 << 63;
    let Some(sent) = sent::entry(id) else { return LOST_STACK };
    if *sent == id {
        return id;
    }
    if end == stack_end::UNREADABLE {
        debug!(&(), "thread {}: frame {} of its Python stack is unreadable", header.tid, depth);
    }

    for round in 0..MAX_STEPS.div_ceil(ROUND) {
        if send_new_codes(slot, (round * ROUND) as u32) == 0 {
            break;
        }
    }
    scratch.space.stack().head.id = id;
    // SAFETY: a field of a live map value. Reading it afresh keeps the bound next to its use.
    let depth = unsafe { (&raw const scratch.space.stack().head.depth).read_volatile() } as usize;
    let length = size_of::<StackHead>() + depth.min(MAX_STEPS) * size_of::<RawFrame>();
    if bytemuck::bytes_of(scratch.space.stack()).get(..length).and_then(ring::try_send).is_none() {
        return LOST_STACK;
    }
    *sent = id;
    id
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_new_codes(slot: u32, first: u32) -> u32 {
    (0..ROUND as u32).all(|index| send_new_code(slot, first.wrapping_add(index)) != 0).into()
}

/// Sends the code object of one frame if it is new. Returns zero past the last frame.
///
/// A failure here is no loss yet: the agent then reads the object itself.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_new_code(slot: u32, index: u32) -> u32 {
    let Some(scratch) = scratch(slot) else { return 0 };
    let Some(&frame) = scratch.space.stack().frames.get(index as usize) else { return 0 };
    if index >= scratch.space.stack().head.depth {
        return 0;
    }
    let mut send = || {
        if frame.entry_address().is_some() {
            return None;
        }
        let id = mix(mix(scratch.salt, frame.code), frame.identity.into());
        let sent = sent::entry(id).filter(|sent| **sent != id)?;
        let fields = scratch.walker.read_code(&scratch.python, frame.code, &UserMemory)?;
        let flags = ring::routine_flags()?;
        let mut entry = EVENTS.reserve::<NewCode>(0)?;
        // SAFETY: ring memory is initialised, and any bytes are a valid `NewCode`.
        let event = unsafe { entry.assume_init_mut() };
        event.header = scratch.space.stack().head.header;
        event.header.kind = kind::NEW_CODE;
        event.address = frame.code;
        let owner = bpf_get_current_uid_gid();
        (event.uid, event.gid) = (owner as u32, (owner >> 32) as u32);
        event.fields = fields;
        copy_excerpt(fields.name, &mut event.name);
        copy_excerpt(fields.file, &mut event.file);
        copy_excerpt(fields.line_table, &mut event.line_table);
        entry.submit(flags);
        *sent = id;
        Some(())
    };
    send();
    1
}

#[inline(always)]
fn copy_excerpt<const N: usize>(address: u64, into: &mut Excerpt<N>) {
    into.length = N as u64;
    if UserMemory.read(address, &mut into.bytes).is_some() {
        return;
    }
    // The object may be short, and the next page missing.
    let length = PAGE - address as usize % PAGE;
    let copied = into.bytes.get_mut(..length).and_then(|bytes| UserMemory.read(address, bytes));
    into.length = copied.map_or(0, |()| length as u64);
}
