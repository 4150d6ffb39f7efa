//! Calls into libcuda. The agent tells the functions apart by instruction pointer.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext,
    helpers::generated::bpf_get_func_ip,
    macros::{uprobe, uretprobe},
    programs::{ProbeContext, RetProbeContext},
};
use gpuprof_common::{
    events::{Call, Registers, Return, flag, kind},
    python::Memory,
    recipes::{peek_flag::AT_RETURN, recipe_flag},
    thinning::{LARGE_COPY, Pick, ThreadSampling, near_call},
};

use super::Draft;
use crate::{
    kernel::{Ids, now},
    machine::{ARGUMENTS, BP, CALL_BYTES, IP, LINK, Probed, RESULT, SP},
    meters, peek,
    ring::{self, Priority},
    stack::UserMemory,
    targets::{Watched, header},
};

#[uprobe]
fn on_call(context: ProbeContext) -> u32 {
    // SAFETY: it is this probe's context.
    called(unsafe { Probed::new(context.as_ptr()) });
    0
}

#[uretprobe]
fn on_return(context: RetProbeContext) -> u32 {
    // SAFETY: as above.
    returned(unsafe { Probed::new(context.as_ptr()) });
    0
}

/// Both of the above, from Linux 6.13. There an entry may decline its return, which halves its cost.
///
/// It does that by its result, which aya's macro would drop.
#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
fn on_session(context: *mut c_void) -> u32 {
    // SAFETY: it is this probe's context.
    let (probe, saved) = unsafe { (bpf_get_func_ip(context), Probed::new(context)) };
    if probe == saved.get(IP) {
        return called(saved).is_none().into();
    }
    returned(saved);
    0
}

/// Fails unless the call is sent and its return is wanted.
#[inline(always)]
fn called(saved: Probed) -> Option<()> {
    let ids = Ids::current()?;
    let gates = meters::gates()?;
    let ip = saved.get(IP);
    let sp = saved.get(SP);
    let mut pick = Pick::default();
    let mut started = 0;
    if let Some(meter) = meters::of(ids.tid)
        && gates.capture_began <= gates.captures_ended
        // A call from within another must be seen, or both would count.
        && meter.near_call != near_call::INSIDE
    {
        started = now();
        pick = thin(meter, saved, started, gates.ignores_launches != 0)?;
    }
    let thread = Watched::with_ids(ids)?;
    if started == 0 {
        started = now();
    }

    let mut rank = Priority::Routine;
    let mut flags = 0;
    let mut kernel = 0;
    if let Some(recipe) = peek::recipe_at(ids.pid, ip) {
        flags = recipe.flags;
        if flags & recipe_flag::IS_WINDOWED != 0 && gates.ignores_launches != 0 {
            return None;
        } else if flags & recipe_flag::BEGINS_CAPTURE != 0 {
            gates.capture_began = started;
        }
        if recipe.peeks[0].is(AT_RETURN) {
            rank = Priority::Bookkeeping;
        }
        kernel = saved.argument(recipe.kernel.wrapping_sub(1));
        peek::entered(ids, sp, recipe, |position| saved.argument(position));
    }

    let mut draft = Draft::new(kind::CALL, thread, started, pick)?;
    let point = draft.point();
    let bp = saved.get(BP);
    let link = LINK.map_or(0, |link| saved.get(link));
    point.registers = Registers { ip, sp, bp, link, syscall: -1, arguments: [0; 2] };
    if flags & recipe_flag::SKIPS_STACKS == 0 {
        point.place = kernel;
        draft.add_stacks(None);
    } else {
        point.flags = flag::WITHOUT_STACKS;
        draft.scratch.mirror.start_at(sp);
    }
    let (in_registers, on_stack) = draft.scratch.event.arguments.split_at_mut(ARGUMENTS.len());
    for (argument, register) in in_registers.iter_mut().zip(ARGUMENTS) {
        *argument = saved.get(register);
    }
    match draft.scratch.mirror.find(sp, 32) {
        Some(place) => {
            for (argument, index) in on_stack.iter_mut().zip(0..) {
                *argument = draft.scratch.space.copies().word(place, CALL_BYTES as u8 + 8 * index);
            }
        }
        None => {
            let bytes = bytemuck::must_cast_slice_mut(on_stack);
            UserMemory.read(sp.wrapping_add(CALL_BYTES), bytes);
        }
    }
    draft.send::<Call>(rank);
    let wants_return = flags & recipe_flag::SKIPS_RETURN == 0;
    if let Some(meter) = meters::of(ids.tid) {
        meter.near_call = if wants_return { near_call::INSIDE } else { near_call::AFTER };
        meter.skipped.time = 0;
    }
    wants_return.then_some(())
}

/// Fails if the call is to be skipped.
#[inline(always)]
fn thin(
    meter: &mut ThreadSampling,
    saved: Probed,
    now: u64,
    ignores_launches: bool,
) -> Option<Pick> {
    let index = meters::find_stratum(meter.tid, saved.get(IP));
    let Some(stratum) = meters::stratum(meter, index) else { return Some(Pick::default()) };
    let is_launch = stratum.is_launch != 0;
    if is_launch && ignores_launches {
        return None;
    } else if saved.argument(u32::from(stratum.size_argument).wrapping_sub(1)) >= LARGE_COPY {
        return Some(Pick::default());
    }
    let pick = meters::admit(stratum, index, now);
    if pick.is_none() {
        let skipped = &mut meter.skipped;
        (skipped.time, skipped.sp, skipped.stratum) = (now, saved.get(SP) as u32, index);
        if is_launch {
            skipped.last_launch = now;
        }
    }
    pick
}

#[inline(always)]
fn returned(saved: Probed) -> Option<()> {
    let ids = Ids::current()?;
    let sp = saved.get(SP).wrapping_sub(CALL_BYTES);
    if let Some(meter) = meters::of(ids.tid) {
        // Where returns cannot be declined, this may be that of a skipped call.
        if meter.skipped.time != 0 && meter.skipped.sp == sp as u32 {
            meter.skipped.time = 0;
            return None;
        }
        meter.near_call = near_call::AFTER;
    }
    Watched::with_ids(ids)?;
    let value = saved.get(RESULT);
    let rank = peek::returned(ids, sp);
    ring::send_filled(rank, ids.tid, |event| {
        *event = Return { header: header(kind::RETURN, ids), sp, value };
    });
    Some(())
}
