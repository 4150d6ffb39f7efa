//! Unwinds machine code by its `.eh_frame`, with no need of frame pointers.

use gpuprof_common::events::Registers;

use super::{
    Mappings, stack_scan,
    unwind_tables::FrameState,
    walk::{NativeStack, walk},
};

/// `read` gives a word of the thread's stack.
pub fn unwind(
    mappings: &Mappings,
    registers: &Registers,
    mut read: impl FnMut(u64) -> Option<u64>,
) -> NativeStack {
    let Registers { ip, sp, bp, link, .. } = *registers;
    let bp = (bp != 0).then_some(bp);
    let link = (link != 0).then_some(link);
    let state =
        FrameState { link, is_interrupted: true, ..FrameState::after_call(ip, sp, bp, None) };
    let (mut stack, last) = walk(mappings, state, &mut read);
    if !stack.is_whole
        && let Some(outermost) = stack.frames.last_mut()
        && let Some(callers) =
            stack_scan::callers(mappings, last, outermost.module.is_some(), &mut read)
    {
        outermost.stack.end = callers[0].stack.start;
        outermost.caller_is_inferred = true;
        stack.frames.extend(callers);
        stack.is_whole = true;
    }
    stack.is_whole = stack.is_whole || stack.frames.len() == 1 && is_new_thread(mappings, state);
    stack
}

/// Whether code that has no caller is where glibc's `clone` returns in the new thread.
///
/// On x86-64 the unwind tables leave out those few instructions, and mark the next as the thread's
/// start. The parent returns there too, but with a return address on top of an aligned stack.
fn is_new_thread(mappings: &Mappings, state: FrameState) -> bool {
    const BYTES_WITHOUT_TABLES: u64 = 12;
    let ahead = FrameState { ip: state.ip.wrapping_add(BYTES_WITHOUT_TABLES), ..state };
    state.sp.is_multiple_of(16) && walk(mappings, ahead, &mut |_| None).0.is_whole
}
