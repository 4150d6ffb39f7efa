//! Unwinds machine code by its `.eh_frame`, with no need of frame pointers.

use std::{ops::Range, rc::Rc, sync::Arc};

use gpuprof_common::events::Registers;

use super::{
    Mappings, Module,
    module::CallKind,
    tables::{Outcome, State},
};

const MAX_FRAMES: usize = 2048;
/// How far above a frame with no unwind table its caller is searched for, and with how many tries.
const SEARCHED_BYTES: u64 = 64 << 10;
const MAX_TRIES: usize = 64;
/// A function saves its caller's frame pointer among this many words below its return address.
const SAVED_REGISTERS: u64 = 7;
const LARGEST_STACK: u64 = 8 << 20;

pub struct NativeFrame {
    /// `None` in code that has no file, such as a JIT compiler's.
    pub module: Option<Rc<Module>>,
    /// An address inside its instruction, as linked.
    address: u64,
    /// Its part of the stack.
    pub stack: Range<u64>,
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
    let Registers { ip, sp, bp, .. } = *registers;
    let state = State { ip, sp, bp: (bp != 0).then_some(bp), bx: None, is_interrupted: true };
    let (mut stack, last) = walk(mappings, state, &mut read);
    if !stack.is_whole
        && let Some(stuck) = stack.frames.last_mut()
        && let Some(callers) = search(mappings, last, stuck.module.is_some(), &mut read)
    {
        (stuck.stack.end, stuck.caller_is_inferred) = (callers[0].stack.start, true);
        stack.frames.extend(callers);
        stack.is_whole = true;
    }
    stack
}

/// Also returns the registers of the last frame.
fn walk(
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

/// Finds the callers of JIT-compiled or handwritten code, where oneDNN and MKL spend their time.
///
/// It takes the nearest word that follows a call, and from which the tables lead to the start.
fn search(
    mappings: &Mappings,
    stuck: State,
    has_file: bool,
    read: &mut impl FnMut(u64) -> Option<u64>,
) -> Option<Vec<NativeFrame>> {
    let mut tries = 0;
    for slot in (stuck.sp..stuck.sp.saturating_add(SEARCHED_BYTES)).step_by(8) {
        let ip = read(slot)?;
        let call = locate(mappings, ip).and_then(|(module, linked)| module.call_before(linked));
        // Code that has no file can only be called through a pointer.
        if call.is_none() || call == Some(CallKind::Direct) && !has_file {
            continue;
        }
        let below = (1..=SAVED_REGISTERS).filter_map(|index| read(slot.checked_sub(8 * index)?));
        let saved: Vec<_> =
            below.filter(|&word| word > slot && word - slot < LARGEST_STACK).collect();
        for bp in [stuck.bp].into_iter().chain(saved.into_iter().map(Some)) {
            let caller = State { ip, sp: slot + 8, bp, bx: None, is_interrupted: false };
            let (callers, _) = walk(mappings, caller, read);
            tries += 1;
            if callers.is_whole || tries == MAX_TRIES {
                return callers.is_whole.then_some(callers.frames);
            }
        }
    }
    None
}

/// The module that holds an address, and the address as linked.
fn locate(mappings: &Mappings, address: u64) -> Option<(&Rc<Module>, u64)> {
    let mapping = mappings.find(address)?;
    let module = mapping.module.as_ref()?;
    Some((module, address.wrapping_sub(module.layout()?.load_bias(mapping)?)))
}
