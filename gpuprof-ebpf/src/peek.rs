//! Copies what the arguments of driver functions and ioctls point to, as the agent's recipes ask.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    helpers::generated::bpf_probe_read_user_str,
    macros::map,
    maps::{HashMap, LruHashMap},
};
use gpuprof_common::{
    events::{ContentsHead, MAX_CONTENTS, kind},
    mix,
    python::Memory,
    recipes::{ArgCapture, ProbeSpec, key_of_request, peek_flag},
};

use crate::{
    kernel::Ids,
    mirror::at_most,
    ring::{self, Priority},
    scratch::{Claim, scratch},
    stack::UserMemory,
    targets::{KEY_SHIFTS, header},
};

/// Only the agent writes it.
#[map]
static RECIPES: HashMap<u64, ProbeSpec> = HashMap::with_max_entries(1 << 14, 0);

/// Peeks that wait for a return, each with its argument, which no register holds by then.
#[map]
static AWAITED: LruHashMap<u64, [u64; 2]> = LruHashMap::with_max_entries(1 << 14, 0);

#[inline(always)]
pub fn recipe_at(pid: u32, ip: u64) -> Option<&'static ProbeSpec> {
    // SAFETY: as in `targets::target`.
    unsafe { RECIPES.get(ip.wrapping_add(*KEY_SHIFTS.get(pid)?)) }
}

/// `sp` is the stack pointer at the function's entry.
#[inline(always)]
pub fn entered(ids: Ids, sp: u64, recipe: &ProbeSpec, argument: impl Fn(u32) -> u64) {
    for (index, &peek) in (0..).zip(&recipe.peeks) {
        let bits = bytemuck::cast(peek);
        let value = argument(peek.argument.into());
        if peek.is(peek_flag::AT_RETURN) {
            await_return(key(ids, sp, index), bits, value);
        } else if peek.length != 0 {
            let times = if peek.times == 0 { 1 } else { argument(u32::from(peek.times) - 1) };
            send_contents(ids.pid, ids.tid, bits, value, times);
        }
    }
}

/// Returns the rank of the call that was entered with this `sp`.
#[inline(always)]
pub fn returned(ids: Ids, sp: u64) -> Priority {
    let mut rank = Priority::Routine;
    for index in 0..3 {
        let key = key(ids, sp, index);
        // SAFETY: as in `targets::target`.
        let Some(&[peek, value]) = (unsafe { AWAITED.get(key) }) else { break };
        let _ = AWAITED.remove(key);
        send_contents(ids.pid, ids.tid, peek, value, 1);
        rank = Priority::Bookkeeping;
    }
    rank
}

#[inline(always)]
pub fn ioctl_ended(ids: Ids, request: u32, argument: u64) {
    // SAFETY: as in `targets::target`.
    let Some(recipe) = (unsafe { RECIPES.get(key_of_request(request)) }) else { return };
    for &peek in &recipe.peeks {
        send_contents(ids.pid, ids.tid, bytemuck::cast(peek), argument, 1);
    }
}

#[inline(always)]
fn key(ids: Ids, sp: u64, index: u64) -> u64 {
    mix(mix(0, ids.tid.into()), sp).wrapping_add(index)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn await_return(key: u64, peek: u64, argument: u64) -> u32 {
    // A function that another jumps to has the same key, and the outer one counts.
    AWAITED.insert(key, [peek, argument], BPF_NOEXIST.into()).is_ok().into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_contents(pid: u32, tid: u32, peek: u64, argument: u64, times: u64) -> u32 {
    let peek: ArgCapture = bytemuck::cast(peek);
    let send = || {
        let mut address = argument.wrapping_add(peek.offset.into());
        if peek.length == 0 || argument == 0 {
            return None;
        } else if peek.is(peek_flag::INDIRECT) {
            address = UserMemory.word(address).filter(|&address| address != 0)?;
        }
        let claim = Claim::any()?;
        let event = scratch(claim.slot)?.space.contents();
        event.head =
            ContentsHead { header: header(kind::CONTENTS, Ids { pid, tid }), peek, argument };

        let length = if peek.is(peek_flag::TEXT) {
            let into = event.bytes.as_mut_ptr().cast();
            let room = MAX_CONTENTS as u32;
            // SAFETY: the helper writes at most `room` bytes, and survives a bad source.
            bounded(unsafe { bpf_probe_read_user_str(into, room, address as _) } as u64)?
        } else {
            let length = bounded(times.min(u16::MAX.into()) * u64::from(peek.length))?;
            UserMemory.read(address, event.bytes.get_mut(..length)?)?;
            length
        };
        let length = size_of::<ContentsHead>() + bounded(length as u64)?;
        // SAFETY: the event has no padding, and is at least that long.
        let bytes = unsafe { core::slice::from_raw_parts((&raw const *event).cast(), length) };
        let rank =
            if peek.is(peek_flag::AT_RETURN) { Priority::Bookkeeping } else { Priority::Routine };
        ring::send_bytes(rank, tid, bytes);
        Some(())
    };
    send().is_some().into()
}

#[inline(always)]
fn bounded(length: u64) -> Option<usize> {
    at_most(length, MAX_CONTENTS as u64).map(|length| length as usize)
}
