//! Recognises native stacks, for events too frequent to copy a stack each.
//!
//! The agent unwinds the first copy, and says where its return addresses were. Reading those few
//! words then shows whether a later stack is the same.

use aya_ebpf::{macros::map, maps::LruHashMap};
use gpuprof_common::{
    events::{Point, kind},
    maps::Returns,
    mix,
};

use crate::{mirror::mirrored_word, scratch::scratch};

/// Only the agent writes it.
#[map]
static PLACES: LruHashMap<u64, Returns> = LruHashMap::with_max_entries(1 << 15, 0);

/// A stack that parts from its look-alikes more often than this is copied each time.
const MAX_FORKS: usize = 4;
/// Keeps an id from being zero.
const TOP_BIT: u64 = 1 << 63;

/// Sets the point's place, and returns whether the agent knows its native stack.
///
/// A call comes with its kernel there, if it has one.
#[inline(always)]
pub fn recognise(slot: u32, salt: u64, point: &mut Point) -> bool {
    let kind = point.header.kind;
    let registers = &point.registers;
    let detail = match kind {
        kind::CALL => core::mem::take(&mut point.place),
        kind::SAMPLE => return false,
        _ if registers.syscall < 0 => return false,
        _ => mix(mix(kind.into(), registers.syscall as u64), point.flags),
    };
    let python = mix(salt, point.stack);
    // The link register may hold a return address that is not on the stack.
    let code = registers.ip ^ registers.link.rotate_left(32);
    let mut place = mix(mix(mix(python, code), registers.sp), detail) | TOP_BIT;
    for _ in 0..MAX_FORKS {
        let found = compare_returns(slot, place, registers.sp);
        if found == 0 || found == place {
            point.place = place;
            return found != 0;
        }
        place = found;
    }
    false
}

/// Returns `place` if the stack is that one, zero if that is unknown, or else another to try.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn compare_returns(slot: u32, place: u64, sp: u64) -> u64 {
    // SAFETY: as in `targets::target`.
    let Some(returns) = (unsafe { PLACES.get(place) }) else { return 0 };
    let Some(scratch) = scratch(slot) else { return 0 };
    for known in returns {
        let Some(words) = u64::from(known.position).checked_sub(1) else { break };
        let word = sp.wrapping_add(8 * words);
        let address = match scratch.mirror.find_on_stack(word, 8) {
            Some(place) => scratch.space.copies().word(place, 0),
            None => mirrored_word(slot, word),
        };
        if address as u16 != known.low_bits {
            return mix(place, address) | TOP_BIT;
        }
    }
    place
}
