//! Walks a stack by the unwind tables alone.

use std::{ops::Range, rc::Rc, sync::Arc};

use super::{
    Mappings, Module,
    unwind_tables::{FrameState, Unwound},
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
    /// Whether its caller was found by scanning the stack, which may skip frames or take a stale one.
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

/// Returns the frames as far as the tables lead, and the registers of the last.
pub fn walk(
    mappings: &Mappings,
    mut state: FrameState,
    read: &mut impl FnMut(u64) -> Option<u64>,
) -> (NativeStack, FrameState) {
    let mut frames = Vec::new();
    loop {
        // A call that never returns can be the last instruction of its function.
        let inside = state.ip.wrapping_sub((!state.is_interrupted).into());
        let (module, address) =
            locate(mappings, inside).map_or((None, 0), |(module, linked)| (Some(module), linked));
        let outcome = module.and_then(|module| {
            let step = module.unwind_tables().and_then(|tables| tables.step(address, &state, read));
            step.or_else(|| module.is_entry(address).then_some(Unwound::Outermost))
        });
        let mut frame = NativeFrame {
            module: module.cloned(),
            address,
            stack: state.sp..state.sp,
            return_slot: state.return_slot,
            caller_is_inferred: false,
        };
        let Some(Unwound::Caller(caller)) = outcome.as_ref().filter(|_| frames.len() < MAX_FRAMES)
        else {
            frames.push(frame);
            return (
                NativeStack { frames, is_whole: matches!(outcome, Some(Unwound::Outermost)) },
                state,
            );
        };
        frame.stack.end = caller.sp;
        state = *caller;
        frames.push(frame);
    }
}

/// The module that holds an address, and the address as linked.
pub fn locate(mappings: &Mappings, address: u64) -> Option<(&Rc<Module>, u64)> {
    let mapping = mappings.find(address)?;
    let module = mapping.module.as_ref()?;
    Some((module, address.wrapping_sub(module.layout()?.load_bias(mapping)?)))
}
