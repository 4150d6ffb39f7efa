//! Recognises a Python stack by its frames alone, without a read of each one's code object.
//!
//! A freed code object's address is reused, which only a full walk can see. So a fingerprint is
//! trusted only once full walks have agreed on its stack for a while, and is still checked now and then.

use aya_ebpf::{macros::map, maps::Array};
use gpuprof_common::{
    events::{LOST_STACK, MAX_FRAMES},
    mix,
    python::{ABSENT, Memory},
};

use crate::{
    memory::UserMemory,
    scratch::{Scratch, StackFingerprint, fill_snapshot, scratch, snapshot_word},
};

const SLOTS: u32 = 1 << 15;
const FRAMES_PER_ROUND: usize = 16;
const ROUNDS: usize = MAX_FRAMES / 4;
/// For how many nanoseconds full walks must have agreed before a fingerprint is trusted.
const AGREEMENT_TIME: u64 = 200_000_000;
/// After this many nanoseconds, or this many uses, it is checked by another full walk.
const TRUST_TIME: u64 = 1_000_000_000;
const USES_PER_CHECK: u64 = 64;

#[repr(C)]
struct KnownStack {
    /// The fingerprint, mixed with `id`, so that an entry which two CPUs write at once matches neither.
    checksum: u64,
    id: u64,
    first_walked: u64,
    trusted_until: u64,
    uses: u64,
}

#[map]
static FINGERPRINTS: Array<KnownStack> = Array::with_max_entries(SLOTS, 0);

#[inline(always)]
fn entry(hash: u64) -> Option<&'static mut KnownStack> {
    // SAFETY: the map outlives the program, and the checksum shows a racing write.
    FINGERPRINTS.get_ptr_mut(hash as u32 % SLOTS).map(|entry| unsafe { &mut *entry })
}

/// The id of the stack whose fingerprint was just taken, if that needs no walk.
#[inline(always)]
pub fn trusted_id(scratch: &Scratch) -> Option<u64> {
    let hash = Some(scratch.fingerprint.hash).filter(|&hash| hash != 0)?;
    let known = entry(hash)?;
    // SAFETY: it is a reference. Volatile, so that the id which is checked is the one returned.
    let id = unsafe { core::ptr::read_volatile(&known.id) };
    known.uses += 1;
    let is_current = scratch.started < known.trusted_until && known.uses < USES_PER_CHECK;
    (known.checksum == hash ^ id && is_current).then_some(id)
}

/// Notes the id that a full walk gave to that stack.
#[inline(always)]
pub fn note_walk(scratch: &Scratch, id: u64) {
    let hash = scratch.fingerprint.hash;
    let now = scratch.started;
    let Some(known) = entry(hash).filter(|_| hash != 0 && id != LOST_STACK) else { return };
    if known.checksum != hash ^ id {
        *known =
            KnownStack { checksum: hash ^ id, id, first_walked: now, trusted_until: 0, uses: 0 };
    } else if now.wrapping_sub(known.first_walked) > AGREEMENT_TIME {
        (known.trusted_until, known.uses) = (now + TRUST_TIME, 0);
    }
}

/// Hashes the chain of the thread with this `PyThreadState`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn take_fingerprint(slot: u32, state: u64) -> u32 {
    let Some(scratch) = scratch(slot) else { return 0 };
    let layout = &scratch.python.layout;
    let mut frame = UserMemory.word(state.wrapping_add(layout.thread_frame.into())).unwrap_or(0);
    if layout.cframe_frame != ABSENT && frame != 0 {
        frame = snapshot_word(slot, frame.wrapping_add(layout.cframe_frame.into()));
    }
    // The stack pointer stands for the addresses in entry marks.
    let hash = mix(scratch.salt, scratch.event.stack_event.registers.sp);
    scratch.fingerprint = StackFingerprint { frame, hash, lowest: u64::MAX };
    for _ in 0..ROUNDS {
        if hash_frames(slot) == 0 {
            break;
        }
    }
    if scratch.fingerprint.frame != 0 || frame == 0 {
        scratch.fingerprint.hash = 0;
    }
    // Before 3.11, frames lie anywhere, and a guess would only fault.
    let has_chunks = scratch.python.layout.code_bytecode != ABSENT;
    scratch.snapshot.set_lowest(if has_chunks { scratch.fingerprint.lowest } else { 0 });
    0
}

/// Hashes a few frames. Returns zero when there are no more.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn hash_frames(slot: u32) -> u32 {
    let Some(scratch) = scratch(slot) else { return 0 };
    let length = scratch.python.layout.frame_length.into();
    let mut frame = scratch.fingerprint.frame;
    if frame == 0
        || scratch.snapshot.find(frame, length).is_none() && fill_snapshot(slot, frame, length) == 0
    {
        return 0;
    }
    let layout = &scratch.python.layout;
    let copies = scratch.space.copies();
    let mut hash = scratch.fingerprint.hash;
    let mut lowest = scratch.fingerprint.lowest;
    for _ in 0..FRAMES_PER_ROUND {
        let Some(position) = scratch.snapshot.find(frame, length) else { break };
        let code = copies.word(position, layout.frame_code);
        hash = mix(
            hash.wrapping_add(code),
            copies.word(position, layout.frame_instruction).rotate_left(16),
        );
        lowest = lowest.min(frame);
        frame = copies.word(position, layout.frame_previous);
    }
    scratch.fingerprint = StackFingerprint { frame, hash, lowest };
    (frame != 0).into()
}
