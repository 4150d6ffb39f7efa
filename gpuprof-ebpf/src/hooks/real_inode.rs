//! Finds the inode that one of the agent's probes is on. The agent runs this; it is attached nowhere.

use aya_ebpf::{
    macros::{map, raw_tracepoint},
    maps::Array,
    programs::RawTracePointContext,
};

use crate::{kernel::Task, memory::read_kernel};

/// The inode's address, or zero.
#[map]
static REAL_INODE: Array<u64> = Array::with_max_entries(1, 0);

/// Its arguments are the probe's descriptor, and the offsets of the pointers that lead from its file.
#[raw_tracepoint]
fn find_real_inode(context: RawTracePointContext) -> i32 {
    let offsets: [u64; 4] = [context.arg(1), context.arg(2), context.arg(3), context.arg(4)];
    let follow = |address: u64, offset| read_kernel(address.wrapping_add(offset), 0);
    let file = Task::current().file(context.arg::<u64>(0) as u32);
    let inode = file.and_then(|file| offsets.into_iter().try_fold(file.0, follow));
    if let Some(answer) = REAL_INODE.get_ptr_mut(0) {
        // SAFETY: the map outlives the program, and only one thread of the agent runs it.
        unsafe { *answer = inode.unwrap_or(0) };
    }
    0
}
