//! The entry points, a file for each kind of hook.

mod driver;
mod lifecycle;
mod scheduler;
mod syscall;
mod timer;

use core::ffi::c_void;

use bytemuck::Pod;
use gpuprof_common::events::{Point, flag};

use crate::{
    native, place, ring, stack,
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
    if !place::recognise(kind, thread, point)
        && native::send(kind, thread.ids, point.registers.sp, context).is_some()
    {
        point.flags |= flag::HAS_NATIVE_STACK;
    }
    point.header = header(kind, thread.ids);
    ring::send(event);
}
