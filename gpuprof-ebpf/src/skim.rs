//! Recognises a Python stack by its frames alone, without a read of each one's code object.
//!
//! A freed code object's address is reused, which only a whole walk can see. So a stack is taken on
//! trust only once whole walks have agreed on it for a while, and they go on checking.

use aya_ebpf::{macros::map, maps::Array};
use gpuprof_common::{
    events::{LOST_STACK, MAX_FRAMES},
    mix,
    python::{ABSENT, Memory},
};

use crate::{
    mirror::{mirror, mirrored_word},
    scratch::{Scratch, scratch},
    stack::UserMemory,
};

const SLOTS: u32 = 1 << 15;
const FRAMES_A_ROUND: usize = 16;
const ROUNDS: usize = MAX_FRAMES / 4;
/// In nanoseconds: how long walks must have agreed, and how long one of them counts for.
const PROBATION: u64 = 200_000_000;
const VALIDITY: u64 = 1_000_000_000;
const USES_OF_A_CHECK: u64 = 64;

#[repr(C)]
struct Known {
    /// The skim's hash, mixed with `id`, so that an entry which two CPUs write at once matches neither.
    seal: u64,
    id: u64,
    first_walked: u64,
    trusted_until: u64,
    uses: u64,
}

#[map]
static SKIMMED: Array<Known> = Array::with_max_entries(SLOTS, 0);

#[repr(C)]
pub struct StackFingerprint {
    frame: u64,
    /// Zero if the chain could not be followed.
    pub hash: u64,
    lowest: u64,
}

#[inline(always)]
fn entry(hash: u64) -> Option<&'static mut Known> {
    // SAFETY: the map outlives the program, and the seal shows a racing write.
    SKIMMED.get_ptr_mut(hash as u32 % SLOTS).map(|entry| unsafe { &mut *entry })
}

/// The id of the stack that was just skimmed, if that needs no walk.
#[inline(always)]
pub fn trusted(scratch: &Scratch) -> Option<u64> {
    let hash = Some(scratch.skim.hash).filter(|&hash| hash != 0)?;
    let known = entry(hash)?;
    // SAFETY: it is a reference. Volatile, so that the id which is checked is the one returned.
    let id = unsafe { core::ptr::read_volatile(&known.id) };
    known.uses += 1;
    let is_current = scratch.started < known.trusted_until && known.uses < USES_OF_A_CHECK;
    (known.seal == hash ^ id && is_current).then_some(id)
}

/// Notes what a whole walk has made of it.
#[inline(always)]
pub fn walked(scratch: &Scratch, id: u64) {
    let hash = scratch.skim.hash;
    let now = scratch.started;
    let Some(known) = entry(hash).filter(|_| hash != 0 && id != LOST_STACK) else { return };
    if known.seal != hash ^ id {
        *known = Known { seal: hash ^ id, id, first_walked: now, trusted_until: 0, uses: 0 };
    } else if now.wrapping_sub(known.first_walked) > PROBATION {
        (known.trusted_until, known.uses) = (now + VALIDITY, 0);
    }
}

/// Hashes the chain of the thread with this `PyThreadState`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn skim(slot: u32, state: u64) -> u32 {
    let Some(scratch) = scratch(slot) else { return 0 };
    let layout = &scratch.python.layout;
    let mut frame = UserMemory.word(state.wrapping_add(layout.thread_frame.into())).unwrap_or(0);
    if layout.cframe_frame != ABSENT && frame != 0 {
        frame = mirrored_word(slot, frame.wrapping_add(layout.cframe_frame.into()));
    }
    // The stack pointer stands for the addresses in entry marks.
    let hash = mix(scratch.salt, scratch.event.point.registers.sp);
    scratch.skim = StackFingerprint { frame, hash, lowest: u64::MAX };
    for _ in 0..ROUNDS {
        if skim_round(slot) == 0 {
            break;
        }
    }
    if scratch.skim.frame != 0 || frame == 0 {
        scratch.skim.hash = 0;
    }
    // Before 3.11, frames lie anywhere, and a guess would only fault.
    let has_chunks = scratch.python.layout.code_bytecode != ABSENT;
    scratch.mirror.reached(if has_chunks { scratch.skim.lowest } else { 0 });
    0
}

/// Hashes a few frames. Returns zero when there are no more to be had.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn skim_round(slot: u32) -> u32 {
    let Some(scratch) = scratch(slot) else { return 0 };
    let length = scratch.python.layout.frame_length.into();
    let mut frame = scratch.skim.frame;
    if frame == 0
        || scratch.mirror.find(frame, length).is_none() && mirror(slot, frame, length) == 0
    {
        return 0;
    }
    let layout = &scratch.python.layout;
    let copies = scratch.space.copies();
    let mut hash = scratch.skim.hash;
    let mut lowest = scratch.skim.lowest;
    for _ in 0..FRAMES_A_ROUND {
        let Some(place) = scratch.mirror.find(frame, length) else { break };
        let code = copies.word(place, layout.frame_code);
        hash = mix(
            hash.wrapping_add(code),
            copies.word(place, layout.frame_instruction).rotate_left(16),
        );
        lowest = lowest.min(frame);
        frame = copies.word(place, layout.frame_previous);
    }
    scratch.skim = StackFingerprint { frame, hash, lowest };
    (frame != 0).into()
}
