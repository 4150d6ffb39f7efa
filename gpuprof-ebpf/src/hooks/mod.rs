//! The entry points, a file for each kind of hook.

mod driver;
mod lifecycle;
mod scheduler;
mod syscall;
mod timer;

use gpuprof_common::events::Point;

use crate::{
    ring, stack,
    targets::{Watched, header},
};

/// Reports where the running thread is now.
#[inline(always)]
fn send_point(kind: u32, thread: Watched, ip: u64, sp: u64) {
    let stack = stack::current(thread);
    ring::send(&Point { header: header(kind, thread.ids), stack, ip, sp });
}
