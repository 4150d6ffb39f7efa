//! Copies the running thread's registers and stack, for the agent to unwind.

use core::ffi::c_void;

use aya_ebpf::{helpers::generated::bpf_get_stack, macros::map, maps::Array};
use gpuprof_common::{
    events::{Header, KernelStack, MAX_STACK_PAGES, PAGE, Registers, StackEvent, StackPage, kind},
    python::Memory,
};

use crate::{
    kernel::{Ids, Task},
    machine::registers_at,
    memory::UserMemory,
    ring::{self, EVENTS},
};

/// How far into its kernel stack every thread has its user registers.
///
/// Linux 5.10 has no helper for that, and it varies with the kernel's options. So it is taken from
/// the first ioctl on the host, which the agent makes sure of.
#[map]
static REGISTERS_OFFSET: Array<u64> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn learn_registers_offset(registers: u64) -> Option<()> {
    // SAFETY: the pointer is to a map value, and every writer writes the same.
    let offset = unsafe { &mut *REGISTERS_OFFSET.get_ptr_mut(0)? };
    if *offset == 0 {
        *offset = registers.wrapping_sub(Task::current().kernel_stack()?);
    }
    Some(())
}

/// The registers with which the running thread entered the kernel.
#[inline(always)]
pub fn registers() -> Option<Registers> {
    registers_at(Task::current().kernel_stack()?.wrapping_add(*REGISTERS_OFFSET.get(0)?))
}

/// Sends the parts of the native stack for this event, or fails for want of room.
#[inline(always)]
pub fn send(stack_event: &StackEvent, context: Option<*mut c_void>) -> Option<()> {
    let Header { kind, pid, tid, .. } = stack_event.header;
    let ids = Ids { pid, tid };
    // A preemption can come anywhere, so its stack seldom comes again.
    let is_shared = stack_event.native_stack_id != 0 && kind != kind::PREEMPTED;
    if !ring::has_room_for_copy(is_shared)
        || send_pages(kind, pid, tid, stack_event.registers.sp) == 0
    {
        return None;
    }
    let Some(context) = context else { return Some(()) };
    let flags = ring::routine_flags()?;
    let mut entry = EVENTS.reserve::<KernelStack>(0)?;
    // SAFETY: ring memory is initialised, and the helper fills the array or zeroes it.
    unsafe {
        let event = entry.assume_init_mut();
        event.header = part(kind::KERNEL_STACK, ids);
        event.part_of = kind.into();
        let size = size_of_val(&event.addresses) as u32;
        bpf_get_stack(context, event.addresses.as_mut_ptr().cast(), size, 0);
    }
    entry.submit(flags);
    Some(())
}

#[inline(always)]
fn part(kind: u32, ids: Ids) -> Header {
    Header { kind, pid: ids.pid, tid: ids.tid, drops: 0, time: 0 }
}

/// Returns zero if a page did not fit.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_pages(part_of: u32, pid: u32, tid: u32, sp: u64) -> u32 {
    // A thread's stack ends below its thread pointer, and the main thread's where the kernel says.
    let task = Task::current();
    let own_top = task.thread_pointer().filter(|&top| top > sp);
    let top = own_top.or_else(|| task.first_stack_top()).unwrap_or(0);

    let first = sp & !(PAGE as u64 - 1);
    for index in 0..MAX_STACK_PAGES {
        let address = first.wrapping_add((index * PAGE) as u64);
        if address > top {
            break;
        }
        if send_page(part_of, pid, tid, address) == 0 {
            return 0;
        }
    }
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_page(part_of: u32, pid: u32, tid: u32, address: u64) -> u32 {
    let Some(flags) = ring::routine_flags() else { return 0 };
    let Some(mut entry) = EVENTS.reserve::<StackPage>(0) else { return 0 };
    // SAFETY: ring memory is initialised, and any bytes are a valid `StackPage`.
    let event = unsafe { entry.assume_init_mut() };
    event.header = part(kind::STACK_PAGE, Ids { pid, tid });
    event.part_of = part_of.into();
    event.address = address;
    // A page that was never touched is not there, and holds no return address.
    match UserMemory.read(address, &mut event.bytes) {
        Some(()) => entry.submit(flags),
        None => entry.discard(flags),
    }
    1
}
