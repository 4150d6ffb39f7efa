//! Copies what the arguments of probed functions and ioctls point to, as the agent's specs ask.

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
    specs::{ArgCapture, ProbeSpec, capture_flag, key_of_library, key_of_request},
};

use crate::{
    kernel::{Ids, libraries},
    memory::UserMemory,
    ring::{self, Priority},
    scratch::{SlotGuard, scratch},
    targets::{KEY_SHIFTS, header},
    verifier::at_most,
};

/// Only the agent writes it.
#[map]
static SPECS: HashMap<u64, ProbeSpec> = HashMap::with_max_entries(1 << 14, 0);

/// Captures that wait for a return, each with its argument, which no register holds by then.
#[map]
static RETURN_CAPTURES: LruHashMap<u64, [u64; 2]> = LruHashMap::with_max_entries(1 << 14, 0);

/// The spec of the probe at `ip`. Linux 5.10 has no attach cookies, so each library is tried in turn.
#[inline(always)]
pub fn spec_at(pid: u32, ip: u64) -> Option<&'static ProbeSpec> {
    // SAFETY: as in `targets::target`.
    libraries().find_map(|library| unsafe {
        SPECS.get(ip.wrapping_add(*KEY_SHIFTS.get(key_of_library(pid, library))?))
    })
}

/// `sp` is the stack pointer at the function's entry.
#[inline(always)]
pub fn capture_at_entry(ids: Ids, sp: u64, spec: &ProbeSpec, argument: impl Fn(u32) -> u64) {
    for (index, &capture) in (0..).zip(&spec.captures) {
        let bits = bytemuck::cast(capture);
        let value = argument(capture.argument.into());
        if capture.is(capture_flag::AT_RETURN) {
            defer_to_return(key(ids, sp, index), bits, value);
        } else if capture.length != 0 {
            let count = if capture.count_argument == 0 {
                1
            } else {
                argument(u32::from(capture.count_argument) - 1)
            };
            send_contents(ids.pid, ids.tid, bits, value, count);
        }
    }
}

/// Returns the priority of the call that was entered with this `sp`.
#[inline(always)]
pub fn capture_at_return(ids: Ids, sp: u64) -> Priority {
    let mut priority = Priority::Routine;
    for index in 0..3 {
        let key = key(ids, sp, index);
        // SAFETY: as in `targets::target`.
        let Some(&[capture, value]) = (unsafe { RETURN_CAPTURES.get(key) }) else { break };
        let _ = RETURN_CAPTURES.remove(key);
        send_contents(ids.pid, ids.tid, capture, value, 1);
        priority = Priority::Bookkeeping;
    }
    priority
}

#[inline(always)]
pub fn capture_ioctl(ids: Ids, request: u32, argument: u64) {
    // SAFETY: as in `targets::target`.
    let Some(spec) = (unsafe { SPECS.get(key_of_request(request)) }) else { return };
    for &capture in &spec.captures {
        send_contents(ids.pid, ids.tid, bytemuck::cast(capture), argument, 1);
    }
}

#[inline(always)]
fn key(ids: Ids, sp: u64, index: u64) -> u64 {
    mix(mix(0, ids.tid.into()), sp).wrapping_add(index)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn defer_to_return(key: u64, capture: u64, argument: u64) -> u32 {
    // A function that another jumps to has the same key, and the outer one counts.
    RETURN_CAPTURES.insert(key, [capture, argument], BPF_NOEXIST.into()).is_ok().into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_contents(pid: u32, tid: u32, capture: u64, argument: u64, count: u64) -> u32 {
    let capture: ArgCapture = bytemuck::cast(capture);
    let send = || {
        let mut address = argument.wrapping_add(capture.offset.into());
        if capture.length == 0 || argument == 0 {
            return None;
        } else if capture.is(capture_flag::INDIRECT) {
            address = UserMemory.word(address).filter(|&address| address != 0)?;
        }
        let guard = SlotGuard::any()?;
        let event = scratch(guard.slot)?.space.contents();
        event.head =
            ContentsHead { header: header(kind::CONTENTS, Ids { pid, tid }), capture, argument };

        let length = if capture.is(capture_flag::TEXT) {
            let into = event.bytes.as_mut_ptr().cast();
            let room = MAX_CONTENTS as u32;
            // SAFETY: the helper writes at most `room` bytes, and survives a bad source.
            bounded(unsafe { bpf_probe_read_user_str(into, room, address as _) } as u64)?
        } else {
            let length = bounded(count.min(u16::MAX.into()) * u64::from(capture.length))?;
            UserMemory.read(address, event.bytes.get_mut(..length)?)?;
            length
        };
        let length = size_of::<ContentsHead>() + bounded(length as u64)?;
        // SAFETY: the event has no padding, and is at least that long.
        let bytes = unsafe { core::slice::from_raw_parts((&raw const *event).cast(), length) };
        let priority = if capture.is(capture_flag::AT_RETURN) {
            Priority::Bookkeeping
        } else {
            Priority::Routine
        };
        ring::send_bytes(priority, tid, bytes);
        Some(())
    };
    send().is_some().into()
}

#[inline(always)]
fn bounded(length: u64) -> Option<usize> {
    at_most(length, MAX_CONTENTS as u64).map(|length| length as usize)
}
