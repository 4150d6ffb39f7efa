//! Calls into the probed libraries. The agent tells the functions apart by instruction pointer.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext,
    helpers::generated::{bpf_get_attach_cookie, bpf_get_func_ip},
    macros::{uprobe, uretprobe},
    programs::{ProbeContext, RetProbeContext},
};
use gpuprof_common::{
    events::{Call, Registers, Return, flag, kind},
    python::Memory,
    specs::{HUGE_TENSOR, LARGE_TENSOR, capture_flag::AT_RETURN, spec_flag},
    thinning::{BlockPosition, LARGE_COPY, ThreadSampling, call_phase},
};

use crate::{
    arguments,
    kernel::{Ids, now},
    machine::{ARGUMENTS, BP, CALL_BYTES, IP, LINK, ProbeRegisters, RESULT, SP},
    memory::UserMemory,
    pending::PendingEvent,
    ring::{self, Priority},
    sampling,
    targets::{TracedThread, header},
};

#[uprobe]
fn on_call(context: ProbeContext) -> u32 {
    // SAFETY: it is this probe's context.
    handle_call(unsafe { ProbeRegisters::new(context.as_ptr()) });
    0
}

#[uretprobe]
fn on_return(context: RetProbeContext) -> u32 {
    // SAFETY: as above.
    handle_return(unsafe { ProbeRegisters::new(context.as_ptr()) });
    0
}

/// Both of the above, from Linux 6.13. There an entry may decline its return, which halves its cost.
///
/// It does that by its result, which aya's macro would drop.
#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
fn on_session(context: *mut c_void) -> u32 {
    // SAFETY: it is this probe's context.
    let (probe, saved) = unsafe { (bpf_get_func_ip(context), ProbeRegisters::new(context)) };
    if probe == saved.get(IP) {
        // The cookie forbids a return probe even if no spec is found. An exception cannot pass one.
        // SAFETY: as above.
        let is_forbidden = unsafe { bpf_get_attach_cookie(context) };
        return u32::from(handle_call(saved).is_none()) | is_forbidden as u32 & 1;
    }
    handle_return(saved);
    0
}

/// Returns `Some` if the call was sent and its return is wanted.
#[inline(always)]
fn handle_call(saved: ProbeRegisters) -> Option<()> {
    let ids = Ids::current()?;
    let global = sampling::global()?;
    let ip = saved.get(IP);
    let sp = saved.get(SP);
    let mut block_position = BlockPosition::default();
    let mut started = 0;
    if let Some(thinning) = sampling::of_thread(ids.tid)
        && global.capture_began <= global.captures_ended
        // A call from within another must be seen, or both would count.
        && thinning.call_phase != call_phase::INSIDE
    {
        started = now();
        block_position = thin(thinning, saved, started, global.ignores_launches != 0)?;
    }
    let thread = TracedThread::with_ids(ids)?;
    if started == 0 {
        started = now();
    }

    let mut priority = Priority::Routine;
    let mut flags = 0;
    let mut kernel = 0;
    if let Some(spec) = arguments::spec_at(ids.pid, ip) {
        flags = spec.flags;
        if flags & spec_flag::IS_WINDOWED != 0 && global.ignores_launches != 0 {
            return None;
        } else if flags & spec_flag::BEGINS_CAPTURE != 0 {
            global.capture_began = started;
        }
        if spec.captures[0].is(AT_RETURN) {
            priority = Priority::Bookkeeping;
        }
        if flags & spec_flag::HAS_TENSOR_SIZE != 0 {
            let size = saved.get(ARGUMENTS[1]) as i64;
            if size.unsigned_abs() >= HUGE_TENSOR {
                priority = Priority::HugeTensor;
            }
            match size {
                ..=0 => flags |= spec_flag::SKIPS_STACKS,
                1..LARGE_TENSOR => flags |= spec_flag::SKIPS_NATIVE_STACK,
                _ => {}
            }
        }
        kernel = saved.argument(spec.kernel_argument.wrapping_sub(1));
        arguments::capture_at_entry(ids, sp, spec, |position| saved.argument(position));
    }

    let Some(mut event) = PendingEvent::new(kind::CALL, thread, started, block_position) else {
        if flags & spec_flag::HAS_TENSOR_SIZE != 0 {
            ring::count_tensor_drop(priority, ids.pid);
        }
        return None;
    };
    let stack_event = event.stack_event();
    let bp = saved.get(BP);
    let link = LINK.map_or(0, |link| saved.get(link));
    stack_event.registers = Registers { ip, sp, bp, link, syscall: -1, arguments: [0; 2] };
    if flags & spec_flag::SKIPS_STACKS == 0 {
        stack_event.native_stack_id = kernel;
        if flags & spec_flag::SKIPS_NATIVE_STACK != 0 {
            stack_event.flags = flag::WITHOUT_NATIVE_STACK;
        }
        event.add_stacks(None);
    } else {
        stack_event.flags = flag::WITHOUT_STACKS;
        event.scratch.snapshot.start_at(sp);
    }
    let (in_registers, on_stack) = event.scratch.event.arguments.split_at_mut(ARGUMENTS.len());
    for (argument, register) in in_registers.iter_mut().zip(ARGUMENTS) {
        *argument = saved.get(register);
    }
    if flags & spec_flag::IS_HOOK != 0 {
        event.scratch.event.arguments[Call::TENSOR_DROPS] = ring::tensor_drops_of(ids.pid);
        if !event.send::<Call>(priority) && flags & spec_flag::HAS_TENSOR_SIZE != 0 {
            ring::count_tensor_drop(priority, ids.pid);
        }
        return None;
    }
    match event.scratch.snapshot.find(sp, 32) {
        Some(position) => {
            for (argument, index) in on_stack.iter_mut().zip(0..) {
                *argument =
                    event.scratch.space.copies().word(position, CALL_BYTES as u8 + 8 * index);
            }
        }
        None => {
            let bytes = bytemuck::must_cast_slice_mut(on_stack);
            UserMemory.read(sp.wrapping_add(CALL_BYTES), bytes);
        }
    }
    event.send::<Call>(priority);
    let wants_return = flags & spec_flag::SKIPS_RETURN == 0;
    if let Some(thinning) = sampling::of_thread(ids.tid) {
        let is_inside = wants_return && flags & spec_flag::ENCLOSES_CALLS == 0;
        thinning.call_phase = if is_inside { call_phase::INSIDE } else { call_phase::AFTER };
        thinning.skipped.time = 0;
    }
    wants_return.then_some(())
}

/// Returns `None` if the call is to be skipped.
#[inline(always)]
fn thin(
    thinning: &mut ThreadSampling,
    saved: ProbeRegisters,
    now: u64,
    ignores_launches: bool,
) -> Option<BlockPosition> {
    let index = sampling::find_group(thinning.tid, saved.get(IP));
    let Some(group) = sampling::group(thinning, index) else {
        return Some(BlockPosition::default());
    };
    let is_launch = group.is_launch != 0;
    if is_launch && ignores_launches {
        return None;
    } else if saved.argument(u32::from(group.size_argument).wrapping_sub(1)) >= LARGE_COPY {
        return Some(BlockPosition::default());
    }
    let block_position = sampling::count_event(group, index, now);
    if block_position.is_none() {
        let skipped = &mut thinning.skipped;
        (skipped.time, skipped.sp, skipped.group) = (now, saved.get(SP) as u32, index);
        if is_launch {
            skipped.last_launch = now;
        }
    }
    block_position
}

#[inline(always)]
fn handle_return(saved: ProbeRegisters) -> Option<()> {
    let ids = Ids::current()?;
    let sp = saved.get(SP).wrapping_sub(CALL_BYTES);
    if let Some(thinning) = sampling::of_thread(ids.tid) {
        // Where returns cannot be declined, this may be that of a skipped call.
        if thinning.skipped.time != 0 && thinning.skipped.sp == sp as u32 {
            thinning.skipped.time = 0;
            return None;
        }
        thinning.call_phase = call_phase::AFTER;
    }
    TracedThread::with_ids(ids)?;
    let value = saved.get(RESULT);
    let priority = arguments::capture_at_return(ids, sp);
    ring::send_filled(priority, ids.tid, |event| {
        *event = Return { header: header(kind::RETURN, ids), sp, value };
    });
    Some(())
}
