//! Reads the state of Python's garbage collector.

use crate::{kernel::Task, memory::UserMemory, scratch::scratch};

/// Adds it to the event in `slot`, which is the running thread's.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_gc_state(slot: u32) -> u32 {
    let Some(scratch) = scratch(slot) else { return 0 };
    let pointer = Task::current().thread_pointer();
    let state = pointer.and_then(|pointer| scratch.python.gc_state(pointer, &UserMemory));
    scratch.event.stack_event.collector = state.unwrap_or_default();
    0
}
