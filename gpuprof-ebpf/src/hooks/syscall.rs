//! NVIDIA ioctls, and libraries being loaded.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use bytemuck::Zeroable;
use gpuprof_common::{
    events::{Ioctl, Mapped, PAGE, Return, kind},
    specs::{key_of_library, key_shift},
    thinning::{BlockPosition, call_phase, key_of_ioctl},
};

use super::scheduler::send_long_sleep;
use crate::{
    arguments,
    exits::{self, Reason},
    kernel::{Ids, Task, library_of, now},
    machine::{self, SYS_IOCTL, SYS_MMAP, SYSCALL, system_argument},
    native_stack,
    pending::PendingEvent,
    ring::{self, Priority},
    sampling,
    targets::{KEY_SHIFTS, TracedThread, header},
};

/// The usual `vm.mmap_min_addr`. Few other system calls return a multiple of a page above it.
const LOWEST_MAPPING: i64 = 1 << 16;
const PROT_EXEC: u64 = 0x4;
const MAP_ANONYMOUS: u64 = 0x20;

#[raw_tracepoint(tracepoint = "sys_enter")]
fn on_sys_enter(context: RawTracePointContext) -> i32 {
    if context.arg::<u64>(1) == SYS_IOCTL.into() {
        native_stack::learn_registers_offset(context.arg(0));
        ioctl_started(context.arg(0));
    }
    0
}

#[raw_tracepoint(tracepoint = "sys_exit")]
fn on_sys_exit(context: RawTracePointContext) -> i32 {
    let registers = context.arg(0);
    let result = context.arg::<i64>(1);
    let reasons = exits::take();
    if reasons & Reason::LongSleep as u32 != 0 {
        send_long_sleep();
    }
    let is_ioctl = reasons & Reason::Ioctl as u32 != 0;
    if is_ioctl || result >= LOWEST_MAPPING && (result as usize).is_multiple_of(PAGE) {
        send_result(registers, result as u64, is_ioctl.into());
    }
    0
}

/// A separate function, so that its stack does not add to that of a walk.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_result(registers: u64, result: u64, is_ioctl: u32) -> u32 {
    let sent =
        if is_ioctl == 0 { mapped(registers, result) } else { ioctl_ended(registers, result) };
    sent.is_some().into()
}

/// Reads the name of an ioctl's file, and fails unless that may be one of NVIDIA's.
///
/// Going by the name works in containers, where folders and device numbers vary.
#[inline(always)]
fn read_nvidia_file(registers: u64, name: &mut [u8; 24]) -> Option<()> {
    Task::current().file(system_argument(registers, 0)? as u32)?.read_name(name)?;
    matches!(name, [b'n', b'v', b'i', b'd', b'i', b'a', ..]).then_some(())
}

#[inline(always)]
fn ioctl_started(registers: u64) -> Option<()> {
    let ids = Ids::current()?;
    let mut block_position = BlockPosition::default();
    if let Some(thinning) =
        sampling::of_thread(ids.tid).filter(|thinning| thinning.call_phase != call_phase::INSIDE)
    {
        let [descriptor, request] = machine::first_arguments(registers)?;
        let index = sampling::find_group(ids.tid, key_of_ioctl(descriptor as u32, request as u32));
        if let Some(group) = sampling::group(thinning, index) {
            block_position = sampling::count_event(group, index, now())?;
        }
    }
    let mut event =
        PendingEvent::new(kind::IOCTL, TracedThread::with_ids(ids)?, now(), block_position)?;
    // An ioctl has its file where a call has its arguments.
    let file = event.scratch.event.arguments.first_chunk_mut::<3>()?;
    read_nvidia_file(registers, bytemuck::must_cast_mut(file))?;
    event.stack_event().registers = machine::registers_at(registers)?;
    event.add_stacks(None);
    event.send::<Ioctl>(Priority::Routine);
    exits::await_exit(exits::current_thread(), Reason::Ioctl);
    Some(())
}

#[inline(always)]
fn ioctl_ended(registers: u64, value: u64) -> Option<()> {
    let thread = TracedThread::current()?;
    // Most failures return zero, and show only in the struct.
    arguments::capture_ioctl(
        thread.ids,
        system_argument(registers, 1)? as u32,
        system_argument(registers, 2)?,
    );
    ring::send(&Return { header: header(kind::IOCTL_DONE, thread.ids), sp: 0, value });
    Some(())
}

#[inline(always)]
fn mapped(registers: u64, start: u64) -> Option<()> {
    let thread = TracedThread::current()?;
    if machine::saved::<u32>(registers, SYSCALL)? != SYS_MMAP
        || system_argument(registers, 2)? & PROT_EXEC == 0
        || system_argument(registers, 3)? & MAP_ANONYMOUS != 0
    {
        return None;
    }
    let file = Task::current().file(system_argument(registers, 4)? as u32)?;
    let mut event = Mapped::zeroed();
    event.header = header(kind::MAPPED, thread.ids);
    event.start = start;
    event.length = system_argument(registers, 1)?;
    event.offset = system_argument(registers, 5)?;
    event.inode = file.inode()?;
    file.read_name(&mut event.file)?;
    if let Some(library) = library_of(&bytemuck::must_cast(*event.file.first_chunk::<32>()?)) {
        let shift = key_shift(event.inode, event.offset, start);
        let _ = KEY_SHIFTS.insert(key_of_library(thread.ids.pid, library), shift, 0);
    }
    ring::send_urgent(&event);
    Some(())
}
