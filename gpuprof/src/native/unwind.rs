//! Unwinds machine code by its `.eh_frame`, with no need of frame pointers.

use std::{ops::Range, rc::Rc, sync::Arc};

use gpuprof_common::events::Registers;

use super::{
    Mappings, Module, search,
    tables::{Outcome, State},
};

const MAX_FRAMES: usize = 2048;

pub struct NativeFrame {
    /// `None` in code that has no file, such as a JIT compiler's.
    pub module: Option<Rc<Module>>,
    /// An address inside its instruction, as linked.
    pub address: u64,
    /// Its part of the stack.
    pub stack: Range<u64>,
    /// Where on the stack the address of its instruction was found.
    pub return_slot: Option<u64>,
    /// Whether its caller was found by a search, which may skip frames or take a stale one.
    pub caller_is_inferred: bool,
}

impl NativeFrame {
    pub fn function(&self) -> Option<Arc<str>> {
        self.module.as_ref()?.function_at(self.address)
    }
}

#[derive(Default)]
pub struct NativeStack {
    /// Innermost first.
    pub frames: Vec<NativeFrame>,
    /// Whether they reach the start of the thread.
    pub is_whole: bool,
}

/// `read` gives a word of the thread's stack.
pub fn unwind(
    mappings: &Mappings,
    registers: &Registers,
    mut read: impl FnMut(u64) -> Option<u64>,
) -> NativeStack {
    let Registers { ip, sp, bp, link, .. } = *registers;
    let [bp, link] = [bp, link].map(|value| (value != 0).then_some(value));
    let state = State { link, is_interrupted: true, ..State::returning(ip, sp, bp, None) };
    let (mut stack, last) = walk(mappings, state, &mut read);
    if !stack.is_whole
        && let Some(stuck) = stack.frames.last_mut()
        && let Some(callers) = search::callers(mappings, last, stuck.module.is_some(), &mut read)
    {
        (stuck.stack.end, stuck.caller_is_inferred) = (callers[0].stack.start, true);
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
fn is_new_thread(mappings: &Mappings, state: State) -> bool {
    const UNTABLED_BYTES: u64 = 12;
    let ahead = State { ip: state.ip.wrapping_add(UNTABLED_BYTES), ..state };
    state.sp.is_multiple_of(16) && walk(mappings, ahead, &mut |_| None).0.is_whole
}

/// Also returns the registers of the last frame.
pub(super) fn walk(
    mappings: &Mappings,
    mut state: State,
    read: &mut impl FnMut(u64) -> Option<u64>,
) -> (NativeStack, State) {
    let mut frames = Vec::new();
    loop {
        // A call that never returns can be the last instruction of its function.
        let inside = state.ip.wrapping_sub((!state.is_interrupted).into());
        let (module, address) =
            locate(mappings, inside).map_or((None, 0), |(module, linked)| (Some(module), linked));
        let outcome = module.and_then(|module| {
            let step = module.tables().and_then(|tables| tables.step(address, &state, read));
            step.or_else(|| module.is_entry(address).then_some(Outcome::Start))
        });
        let mut frame = NativeFrame {
            module: module.cloned(),
            address,
            stack: state.sp..state.sp,
            return_slot: state.return_slot,
            caller_is_inferred: false,
        };
        let Some(Outcome::Caller(caller)) = outcome.as_ref().filter(|_| frames.len() < MAX_FRAMES)
        else {
            frames.push(frame);
            return (
                NativeStack { frames, is_whole: matches!(outcome, Some(Outcome::Start)) },
                state,
            );
        };
        (frame.stack.end, state) = (caller.sp, *caller);
        frames.push(frame);
    }
}

/// The module that holds an address, and the address as linked.
pub(super) fn locate(mappings: &Mappings, address: u64) -> Option<(&Rc<Module>, u64)> {
    let mapping = mappings.find(address)?;
    let module = mapping.module.as_ref()?;
    Some((module, address.wrapping_sub(module.layout()?.load_bias(mapping)?)))
}
