//! The entry points, a file for each kind of hook.

mod driver;
mod lifecycle;
mod scheduler;
mod syscall;
mod timer;

use core::ffi::c_void;

use bytemuck::Pod;
use gpuprof_common::{
    events::{Point, flag, kind},
    mix,
};

use crate::{
    native, ring, sent, stack,
    targets::{Watched, header},
};

/// Sends `event`, once the stacks of the running thread are added to its point.
///
/// The point must have its registers and flags. `context` is for the kernel's frames, if wanted.
#[inline(always)]
fn send_with_stacks<Event: Pod>(
    kind: u32,
    thread: Watched,
    context: Option<*mut c_void>,
    event: &mut Event,
    point_of: impl FnOnce(&mut Event) -> &mut Point,
) {
    let point = point_of(event);
    point.stack = stack::current(thread);
    point.place = place(kind, thread, point);
    let place = point.place;
    let Some(sent) = sent::entry(place) else { return };
    let is_new = place == 0 || *sent != place;
    let has_native =
        is_new && native::send(kind, thread.ids, point.registers.sp, context).is_some();
    if has_native {
        point.flags |= flag::HAS_NATIVE_STACK;
    }
    point.header = header(kind, thread.ids);

    if ring::send(event) && has_native && place != 0 {
        *sent = place;
    }
}

/// Tells native stacks apart without reading them, for events too frequent to copy a stack each.
///
/// At one Python instruction, one machine instruction and one depth of stack, the native frames in
/// between are almost always the same. A driver call's arguments part the rest.
#[inline(always)]
fn place(kind: u32, thread: Watched, point: &Point) -> u64 {
    let registers = &point.registers;
    let detail = match kind {
        kind::CALL => mix(mix(0, registers.arguments[0]), registers.arguments[1]),
        kind::SAMPLE => return 0,
        _ if registers.syscall < 0 => return 0,
        _ => mix(mix(kind.into(), registers.syscall as u64), point.flags),
    };
    let thread = mix(sent::salt(thread.ids.pid, thread.generation), point.stack);
    mix(mix(mix(thread, registers.ip), registers.sp), detail) | 1 << 63
}
