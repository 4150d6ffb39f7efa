use bytemuck::{Pod, Zeroable};

use super::{
    collector::{Collector, GcState},
    memory::Memory,
};

/// The offset of a field that this version of CPython does not have.
pub const ABSENT: u8 = u8::MAX;

/// The offsets that a frame walk needs. A byte each, which lets the verifier bound them.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct FrameLayout {
    /// `PyThreadState.thread_id`.
    pub thread_id: u8,
    /// The field of `PyThreadState` that leads to the innermost frame.
    pub thread_frame: u8,
    /// `_PyCFrame.current_frame`, where `thread_frame` points to such a structure.
    pub cframe_frame: u8,
    /// `_PyCFrame.previous`, where frames have `is_entry`.
    pub cframe_previous: u8,
    /// The frame's link to its caller.
    pub frame_previous: u8,
    /// The frame's code object.
    pub frame_code: u8,
    /// `f_lasti`, or the instruction pointer where `code_bytecode` is present.
    pub frame_instruction: u8,
    /// The bytes in one unit of `f_lasti`.
    pub instruction_unit: u8,
    /// `owner`, in versions that put shim frames on the chain.
    pub frame_owner: u8,
    /// `is_entry`, in the version that has no shims but runs many frames in one C call.
    pub frame_is_entry: u8,
    /// `tlbc_index`, where a thread may run its own copy of the bytecode.
    pub frame_copy: u8,
    /// How much of a frame holds the fields above.
    pub frame_length: u8,
    /// `ob_type` of any object. `ob_size` follows it.
    pub object_type: u8,
    /// `co_firstlineno`.
    pub code_first_line: u8,
    /// `co_filename`. `co_name` follows it.
    pub code_file: u8,
    /// `co_lnotab` or `co_linetable`.
    pub code_line_table: u8,
    /// `co_version`.
    pub code_version: u8,
    /// `co_code_adaptive`.
    pub code_bytecode: u8,
    /// `co_tlbc`.
    pub code_copies: u8,
    /// The cached hash of a string.
    pub string_hash: u8,
    /// `PyThreadState.next`.
    pub thread_next: u8,
    /// Always zero.
    pub padding: [u8; 3],
}

/// One process's interpreter, as a frame walk sees it.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Interpreter {
    /// The address of `PyCode_Type`.
    pub code_type: u64,
    /// How far from its thread pointer each thread keeps the address of its `PyThreadState`.
    ///
    /// One of these is the GIL-state slot, which stays set while the GIL is released.
    pub state_slots: [i32; 2],
    /// The address of the head of the list of threads, if there are no such slots. Otherwise zero.
    pub thread_list: u64,
    /// Where its garbage collector is.
    pub collector: Collector,
    /// The offsets for its version.
    pub layout: FrameLayout,
}

/// How far the list of threads is searched.
const MAX_LISTED_THREADS: usize = 512;

impl Interpreter {
    /// The garbage collector's state, as the thread with this thread pointer finds it.
    ///
    /// The thread must not run meanwhile.
    #[inline(always)]
    pub fn gc_state(&self, thread_pointer: u64, memory: &impl Memory) -> Option<GcState> {
        self.collector.state(thread_pointer, self.layout.thread_id, memory)
    }

    /// The `PyThreadState` of the thread with this thread pointer, if it has one.
    #[inline(always)]
    pub fn thread_state(&self, thread_pointer: u64, memory: &impl Memory) -> Option<u64> {
        let state_at = |address| memory.word(address).filter(|&state| state != 0);
        let is_own = |&state: &u64| {
            memory.word(state.wrapping_add(self.layout.thread_id.into())) == Some(thread_pointer)
        };
        if self.thread_list == 0 {
            let in_slot = |slot: i32| {
                state_at(thread_pointer.wrapping_add_signed(slot.into())).filter(is_own)
            };
            return in_slot(self.state_slots[0]).or_else(|| in_slot(self.state_slots[1]));
        }
        let mut state = state_at(self.thread_list)?;
        for _ in 0..MAX_LISTED_THREADS {
            if is_own(&state) {
                return Some(state);
            }
            state = state_at(state.wrapping_add(self.layout.thread_next.into()))?;
        }
        None
    }
}
