//! Recognises native stacks, for events too frequent to copy a stack each.
//!
//! The agent unwinds the first copy, and says where its return addresses were. Reading those few
//! words then shows whether a later stack is the same.

use aya_ebpf::{macros::map, maps::LruHashMap};
use gpuprof_common::{
    events::{StackEvent, kind},
    maps::Returns,
    mix,
};

use crate::scratch::{scratch, snapshot_word};

/// Only the agent writes it.
#[map]
static RETURN_SLOTS: LruHashMap<u64, Returns> = LruHashMap::with_max_entries(1 << 15, 0);

/// Stacks with the same registers are told apart by one differing return address after another. One
/// that needs more tries than this is copied each time.
const MAX_TRIES: usize = 4;
/// Keeps an id from being zero.
const TOP_BIT: u64 = 1 << 63;

/// Sets the id of the event's native stack, and returns whether the agent knows that stack.
///
/// A launch comes with its kernel in that field, so that each kernel gets its own id.
#[inline(always)]
pub fn recognise(slot: u32, salt: u64, stack_event: &mut StackEvent) -> bool {
    let kind = stack_event.header.kind;
    let registers = &stack_event.registers;
    let detail = match kind {
        kind::CALL => core::mem::take(&mut stack_event.native_stack_id),
        kind::SAMPLE => return false,
        _ if registers.syscall < 0 => return false,
        _ => mix(mix(kind.into(), registers.syscall as u64), stack_event.flags),
    };
    let python = mix(salt, stack_event.stack);
    // The link register may hold a return address that is not on the stack.
    let code = registers.ip ^ registers.link.rotate_left(32);
    let mut id = mix(mix(mix(python, code), registers.sp), detail) | TOP_BIT;
    for _ in 0..MAX_TRIES {
        let found = compare_returns(slot, id, registers.sp);
        if found == 0 || found == id {
            stack_event.native_stack_id = id;
            return found != 0;
        }
        id = found;
    }
    false
}

/// Returns `id` if the stack is that one, zero if that is unknown, or else another to try.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn compare_returns(slot: u32, id: u64, sp: u64) -> u64 {
    // SAFETY: as in `targets::target`.
    let Some(returns) = (unsafe { RETURN_SLOTS.get(id) }) else { return 0 };
    let Some(scratch) = scratch(slot) else { return 0 };
    for known in returns {
        let Some(words) = u64::from(known.position).checked_sub(1) else { break };
        let word = sp.wrapping_add(8 * words);
        let address = match scratch.snapshot.find_on_stack(word, 8) {
            Some(position) => scratch.space.copies().word(position, 0),
            None => snapshot_word(slot, word),
        };
        if address as u16 != known.low_bits {
            return mix(id, address) | TOP_BIT;
        }
    }
    id
}
