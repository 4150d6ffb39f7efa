//! One process's interpreter: its threads, and where each keeps its state.

use std::{iter::successors, ops::Range};

use gpuprof_common::python::{Collector, Interpreter, Memory};

use super::{
    stack::RawStack,
    thread_names,
    versions::{Location, Offset, StateSlot, Version},
};
use crate::native::{FileId, code::IS_ARM64};

/// glibc keeps the first 32 pthread keys here, past the thread pointer, 16 bytes each.
const GLIBC_FIRST_KEY: i32 = if IS_ARM64 { 0x118 } else { 0x318 };
const KEY_SIZE: i32 = 16;
const KEYS: i32 = 32;
/// How far from the thread pointer the interpreter's thread-local variables are looked for. On
/// arm64 they follow glibc's block, whose size varies.
const THREAD_LOCALS: Range<i32> = if IS_ARM64 { 0x600..0x1000 } else { -0x7f8..0 };

/// The part of `_gil_runtime_state` that has its futexes.
const GIL_BYTES: u64 = 208;

/// Limits on linked lists, which may loop in a corrupt target.
const MAX_INTERPRETERS: usize = 1024;
const MAX_THREADS: usize = 65_536;

/// A `PyThreadState`.
#[derive(Clone, Copy)]
struct ThreadState {
    address: u64,
    /// Its thread pointer.
    ident: u64,
}

#[derive(Clone, Debug)]
pub struct Runtime {
    pub version: &'static Version,
    /// What the eBPF program needs.
    pub interpreter: Interpreter,
    /// The file that the interpreter's machine code is in.
    pub file: FileId,
    /// `_PyRuntime`, or all global variables before there was one.
    pub globals: Range<u64>,
    /// Where the GILs of subinterpreters start.
    pub(super) subinterpreter_gils: Vec<u64>,
    /// What [`Version::first_interpreter`] is an offset from.
    pub(super) root: u64,
    /// `threading._active`, which maps each thread's ident to its `Thread`, once found.
    pub(super) active_threads: Option<u64>,
}

/// The outcome of [`Runtime::calibrate`].
#[derive(PartialEq, Eq)]
pub enum Calibration {
    Done,
    /// The interpreter runs no code yet.
    TooEarly,
}

impl Runtime {
    /// Where threads usually keep their states. It is used until [`Self::calibrate`] succeeds.
    pub(super) fn default_slots(version: &Version) -> [i32; 2] {
        match version.state_slot {
            StateSlot::Key { default } => [GLIBC_FIRST_KEY + KEY_SIZE * default; 2],
            // No state is ever found at the thread pointer itself.
            StateSlot::ThreadLocal => [0; 2],
        }
    }

    /// Finds where threads keep their states, by looking at a real one.
    pub fn calibrate(&mut self, memory: &impl Memory) -> Calibration {
        let slots: Vec<_> = match self.version.state_slot {
            StateSlot::Key { .. } => {
                (0..KEYS).map(|key| GLIBC_FIRST_KEY + KEY_SIZE * key).collect()
            }
            StateSlot::ThreadLocal => {
                let mut slots = Vec::from_iter(THREAD_LOCALS.step_by(8));
                slots.sort_by_key(|slot| slot.abs());
                slots
            }
        };
        // A thread is listed a moment before its slot is set, but runs no code until then. The
        // oldest has no stack just below its variables, where copies of the address would lie.
        let runs_code = |thread: &ThreadState| {
            RawStack::read(&self.interpreter, thread.address, memory).runs_code()
        };
        let threads = self.threads(memory);
        let Some(thread) = threads.iter().copied().rfind(runs_code) else {
            return Calibration::TooEarly;
        };
        // It has a state in each interpreter that it has entered.
        let own = threads.iter().filter(|state| state.ident == thread.ident);
        let own = Vec::from_iter(own.map(|state| Some(state.address)));
        let mut found = slots.into_iter().filter(|&slot| {
            own.contains(&memory.word(thread.ident.wrapping_add_signed(slot.into())))
        });
        match (found.next(), self.interpreters(memory).last()) {
            (Some(slot), _) => self.interpreter.state_slots = [slot, found.next().unwrap_or(slot)],
            (None, Some(main)) => {
                self.interpreter.thread_list = self.field(main, self.version.first_thread, memory);
            }
            (None, None) => return Calibration::TooEarly,
        }
        self.find_gils(memory);
        self.interpreter.collector = self.find_collector(memory).unwrap_or_default();
        Calibration::Done
    }

    fn find_collector(&self, memory: &impl Memory) -> Option<Collector> {
        let layout = self.version.collector?;
        let main = self.interpreters(memory).last()?;
        let address = |location| match location {
            Location::Runtime(offset) => self.root.wrapping_add(offset),
            Location::Interpreter(offset) => self.field(main, offset, memory),
        };
        let state = address(layout.state);
        Some(Collector {
            collecting: self.field(state, layout.collecting, memory),
            oldest_objects: layout.oldest_objects.map_or(0, |offset| state.wrapping_add(offset)),
            gil: address(self.version.gil?),
        })
    }

    /// Updates the list of GILs, as subinterpreters come and go.
    pub fn find_gils(&mut self, memory: &impl Memory) {
        if let Some(Location::Interpreter(offset)) = self.version.gil {
            let gils = self.interpreters(memory).map(|start| self.field(start, offset, memory));
            self.subinterpreter_gils = gils.collect();
        }
    }

    /// Whether a futex at this address is part of a GIL. Python's other locks are not global.
    pub fn is_gil(&self, address: u64) -> bool {
        self.globals.contains(&address)
            || self.subinterpreter_gils.iter().any(|&gil| address.wrapping_sub(gil) < GIL_BYTES)
    }

    /// A lookup of the names that threads have now, by their thread pointers.
    ///
    /// `None` if `threading` is not imported.
    pub fn thread_names<'a, M: Memory>(
        &mut self,
        memory: &'a M,
    ) -> Option<impl Fn(u64) -> Option<String> + use<'a, M>> {
        self.active_threads = self.active_threads.or_else(|| {
            thread_names::find_active_threads(self.version, self.modules(memory)?, memory)
        });
        thread_names::lookup(self.version, self.active_threads?, memory)
    }

    /// The address of the main interpreter's `sys.modules`.
    pub(super) fn modules(&self, memory: &impl Memory) -> Option<u64> {
        self.follow(self.interpreters(memory).last()?, self.version.modules, memory)
    }

    /// The address of a field of the structure at `base`.
    fn field(&self, base: u64, offset: Offset, memory: &impl Memory) -> u64 {
        base.wrapping_add(match offset {
            Offset::Fixed(offset) => offset,
            Offset::InDebugOffsets(at) => memory.word(self.root.wrapping_add(at)).unwrap_or(0),
        })
    }

    fn follow(&self, base: u64, offset: Offset, memory: &impl Memory) -> Option<u64> {
        memory.word(self.field(base, offset, memory)).filter(|&address| address != 0)
    }

    /// The `PyInterpreterState`s. The main one is last.
    fn interpreters(&self, memory: &impl Memory) -> impl Iterator<Item = u64> {
        let first = self.follow(self.root, self.version.first_interpreter, memory);
        let next = move |&at: &u64| self.follow(at, self.version.next_interpreter, memory);
        successors(first, next).take(MAX_INTERPRETERS)
    }

    /// The threads of all interpreters in the process, newest first.
    fn threads(&self, memory: &impl Memory) -> Vec<ThreadState> {
        let layout = &self.version.frames;
        let link = |state, offset: u8| self.follow(state, Offset::Fixed(offset.into()), memory);
        self.interpreters(memory)
            .flat_map(|interpreter| {
                let first = self.follow(interpreter, self.version.first_thread, memory);
                successors(first, |&state| link(state, layout.thread_next))
            })
            .take(MAX_THREADS)
            .filter_map(|address| {
                Some(ThreadState { address, ident: link(address, layout.thread_id)? })
            })
            .collect()
    }
}
