//! Recognises native stacks, for events too frequent to copy a stack each.
//!
//! The agent unwinds the first copy, and says where its return addresses were. Reading those few
//! words then shows whether a later stack is the same.

use aya_ebpf::{macros::map, maps::LruHashMap};
use gpuprof_common::{
    events::{Point, kind},
    maps::Returns,
    mix,
    python::Memory,
};

use crate::{sent, stack::UserMemory, targets::Watched};

/// Only the agent writes it.
#[map]
static PLACES: LruHashMap<u64, Returns> = LruHashMap::with_max_entries(1 << 15, 0);

/// A stack that parts from its look-alikes more often than this is copied each time.
const MAX_FORKS: usize = 4;
/// Keeps an id from being zero.
const TOP_BIT: u64 = 1 << 63;

/// Sets the point's place, and returns whether the agent knows its native stack.
#[inline(always)]
pub fn recognise(kind: u32, thread: Watched, point: &mut Point) -> bool {
    let registers = &point.registers;
    let detail = match kind {
        kind::CALL => mix(mix(0, registers.arguments[0]), registers.arguments[1]),
        kind::SAMPLE => return false,
        _ if registers.syscall < 0 => return false,
        _ => mix(mix(kind.into(), registers.syscall as u64), point.flags),
    };
    let python = mix(sent::salt(thread.ids.pid, thread.generation), point.stack);
    let mut place = mix(mix(mix(python, registers.ip), registers.sp), detail) | TOP_BIT;
    for _ in 0..MAX_FORKS {
        let found = compare_returns(place, registers.sp);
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
extern "C" fn compare_returns(place: u64, sp: u64) -> u64 {
    // SAFETY: as in `targets::target`.
    let Some(returns) = (unsafe { PLACES.get(place) }) else { return 0 };
    for slot in returns {
        let Some(words) = u64::from(slot.position).checked_sub(1) else { break };
        let address = UserMemory.word(sp.wrapping_add(8 * words)).unwrap_or(0);
        if address as u16 != slot.low_bits {
            return mix(place, address) | TOP_BIT;
        }
    }
    place
}
