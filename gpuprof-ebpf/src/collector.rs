//! Looks at Python's garbage collector.

use crate::{kernel::Task, scratch::scratch, stack::UserMemory};

/// Adds to the point in `slot` what the running thread finds it doing.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn sight_collector(slot: u32) -> u32 {
    let Some(scratch) = scratch(slot) else { return 0 };
    let pointer = Task::current().thread_pointer();
    let sighting = pointer.and_then(|it| scratch.python.sight_collector(it, &UserMemory));
    scratch.event.point.collector = sighting.unwrap_or_default();
    0
}
