//! One process's interpreter: its threads, and where each keeps its state.

use std::iter::successors;

use bytemuck::Zeroable;
use gpuprof_common::{
    events::{MAX_FRAMES, MAX_STEPS, stack_end},
    python::{Interpreter, Memory, RawFrame, Step, Walker},
};

use super::versions::{NEXT_THREAD, Version};

/// glibc keeps the first 32 pthread keys here, past the thread pointer, 16 bytes each.
const GLIBC_FIRST_KEY: i64 = 0x318;
const KEY_SIZE: i64 = 16;
const KEYS: i64 = 32;
/// The C library's block for a thread starts at the thread pointer, and is smaller than this.
const THREAD_BLOCK: u64 = 4096;
/// Bounds on lists that the target could make endless.
const MAX_INTERPRETERS: usize = 1024;
const MAX_THREADS: usize = 65_536;

/// A stack whose frames have no names yet.
pub struct RawStack<Frames> {
    /// Innermost first.
    pub frames: Frames,
    /// One of [`stack_end`].
    pub end: u32,
}

/// A `PyThreadState`.
#[derive(Clone, Copy)]
pub struct ThreadState {
    address: u64,
    thread_pointer: u64,
}

#[derive(Clone, Debug)]
pub struct Runtime {
    pub version: &'static Version,
    /// What the eBPF program needs.
    pub interpreter: Interpreter,
    /// The address of `_PyRuntime`.
    address: u64,
}

/// The outcome of [`Runtime::calibrate`].
#[derive(PartialEq, Eq)]
pub enum Calibration {
    Done,
    /// The interpreter has no thread yet.
    TooEarly,
    /// Its threads do not keep their states where glibc would put them.
    Failed,
}

impl Runtime {
    pub(super) fn new(version: &'static Version, address: u64, code_type: u64) -> Self {
        let state_slot = GLIBC_FIRST_KEY + KEY_SIZE * version.usual_key;
        let interpreter = Interpreter { code_type, state_slot, layout: version.frames };
        Self { version, interpreter, address }
    }

    /// Replaces the guess at where threads keep their states by looking at a real thread.
    pub fn calibrate(&mut self, memory: &impl Memory) -> Calibration {
        let threads = self.threads(memory);
        for thread in &threads {
            let mut slots = (0..KEYS).map(|key| GLIBC_FIRST_KEY + KEY_SIZE * key);
            let holds_state = |&slot: &i64| {
                memory.word(thread.thread_pointer.wrapping_add_signed(slot)) == Some(thread.address)
            };
            if let Some(slot) = slots.find(holds_state) {
                self.interpreter.state_slot = slot;
                return Calibration::Done;
            }
        }
        // A thread is listed a moment before its slot is set, but runs no code until then.
        let runs_code = |thread: &ThreadState| !self.stack(*thread, memory).frames.is_empty();
        if threads.iter().any(runs_code) { Calibration::Failed } else { Calibration::TooEarly }
    }

    /// The threads of all interpreters in the process.
    pub fn threads(&self, memory: &impl Memory) -> Vec<ThreadState> {
        let version = self.version;
        let link = |from: u64, field| memory.word(from.wrapping_add(field)).filter(|&to| to != 0);
        let first = link(self.address, version.first_interpreter);
        successors(first, |&interpreter| link(interpreter, version.next_interpreter))
            .take(MAX_INTERPRETERS)
            .flat_map(|interpreter| {
                successors(link(interpreter, version.first_thread), |&at| link(at, NEXT_THREAD))
            })
            .take(MAX_THREADS)
            .filter_map(|address| {
                let thread_pointer = link(address, version.frames.thread_id.into())?;
                Some(ThreadState { address, thread_pointer })
            })
            .collect()
    }

    /// Picks out the state of the thread that the kernel calls `tid`.
    ///
    /// glibc registers a list head inside each thread's block, and the kernel tells its address.
    /// Unlike the id in the state, that works before 3.11 and across PID namespaces.
    pub fn thread_of(threads: &[ThreadState], tid: u32) -> Option<ThreadState> {
        let (mut head, mut length) = (0u64, 0usize);
        // SAFETY: the call writes one word through each pointer.
        let status =
            unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &mut head, &mut length) };
        let holds_head = |thread: &&_| {
            let ThreadState { thread_pointer, .. } = thread;
            status == 0 && head.wrapping_sub(*thread_pointer) < THREAD_BLOCK
        };
        threads.iter().find(holds_head).copied()
    }

    /// Walks a thread's frames. The result is only true of a thread that is not running.
    pub fn stack(&self, thread: ThreadState, memory: &impl Memory) -> RawStack<Vec<RawFrame>> {
        let mut frames = Vec::new();
        let mut walker = Walker::zeroed();
        if walker.start(&self.interpreter, thread.address, memory).is_none() {
            return RawStack { frames, end: stack_end::UNREADABLE };
        }
        for _ in 0..MAX_STEPS {
            match walker.step(&self.interpreter, memory) {
                Step::Frame(_) if frames.len() == MAX_FRAMES => break,
                Step::Frame(frame) => frames.push(frame),
                Step::Shim => {}
                Step::End => return RawStack { frames, end: stack_end::COMPLETE },
                Step::Unreadable => return RawStack { frames, end: stack_end::UNREADABLE },
            }
        }
        RawStack { frames, end: stack_end::TRUNCATED }
    }
}
