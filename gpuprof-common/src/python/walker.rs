use bytemuck::{Pod, Zeroable};

use super::{
    layout::{ABSENT, Interpreter},
    memory::Memory,
};
use crate::mix;

/// Owners from this value up mark a shim, which runs no code of the user's.
const FIRST_SHIM_OWNER: u8 = 3;
/// From 3.14, a frame's pointer to its code has flags in these bits.
const POINTER_TAGS: u64 = 3;

/// A Python frame before it has names.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct RawFrame {
    /// The address of the code object.
    pub code: u64,
    /// As [`CodeFields::identity`].
    pub identity: u32,
    /// The byte offset in the bytecode. Negative before the first instruction.
    pub instruction: i32,
}

impl RawFrame {
    const ENTRY_MARK: i32 = i32::MIN;

    /// Not a frame, but a mark among frames. See [`Step::Entry`].
    #[inline(always)]
    pub const fn entry_mark(address: u64) -> Self {
        Self { code: address, identity: 0, instruction: Self::ENTRY_MARK }
    }

    /// The address in an entry mark. `None` for a real frame.
    pub fn entry_address(&self) -> Option<u64> {
        (self.instruction == Self::ENTRY_MARK).then_some(self.code)
    }
}

/// The parts of a code object that name it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CodeFields {
    /// The address of `co_name`.
    pub name: u64,
    /// The address of `co_filename`.
    pub file: u64,
    /// The address of the line table.
    pub line_table: u64,
    /// `co_firstlineno`.
    pub first_line: u32,
    /// Tells this object from others that had its address, which CPython reuses at once.
    pub identity: u32,
}

/// The result of one [`Walker::step`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A frame to show.
    Frame(RawFrame),
    /// C code called the frames before this. The address lies in that call's part of the C stack.
    Entry(u64),
    /// The outermost frame has been passed.
    End,
    /// The chain leads to something that is not a frame.
    Unreadable,
    /// The chain leads back into itself, so no frame of it can be trusted.
    Looped,
}

/// A position in one thread's frame chain.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Walker {
    frame: u64,
    cframe: u64,
    /// Not zero when the last frame was an entry frame.
    is_at_entry: u64,
    /// For Brent's detection of cycles: how many frames were read, and the address of one of them.
    frames_read: u64,
    checkpoint: u64,
    /// The address of the last file name that was hashed, and its hash. Frames in a row often share it.
    hashed_file: u64,
    file_hash: u64,
    file_end: StringEnd,
    copied: StructCopy,
}

impl Walker {
    /// Moves to the innermost frame of the thread with this `PyThreadState`.
    #[inline(always)]
    pub fn start(&mut self, python: &Interpreter, state: u64, memory: &impl Memory) -> Option<()> {
        let layout = &python.layout;
        self.frame = memory.word(state.wrapping_add(layout.thread_frame.into()))?;
        (self.cframe, self.is_at_entry) = (self.frame, 0);
        (self.frames_read, self.checkpoint) = (0, 0);
        self.hashed_file = 0;
        if layout.cframe_frame != ABSENT && self.frame != 0 {
            self.frame = memory.word(self.frame.wrapping_add(layout.cframe_frame.into()))?;
        }
        Some(())
    }

    /// Reads the current frame and moves to its caller. The caller of this bounds the steps.
    #[inline(always)]
    pub fn step(&mut self, python: &Interpreter, memory: &impl Memory) -> Step {
        if self.is_at_entry != 0 {
            let entry = self.cframe;
            let previous = entry.wrapping_add(python.layout.cframe_previous.into());
            (self.cframe, self.is_at_entry) = (memory.word(previous).unwrap_or(0), 0);
            return Step::Entry(entry);
        }
        if self.frame == 0 {
            return Step::End;
        }
        // An interrupt can find the interpreter with stale links, as it enters a function.
        if self.frame == self.checkpoint {
            return Step::Looped;
        }
        if self.frames_read & self.frames_read.wrapping_add(1) == 0 {
            self.checkpoint = self.frame;
        }
        self.frames_read = self.frames_read.wrapping_add(1);
        self.read_frame(python, memory).unwrap_or(Step::Unreadable)
    }

    #[inline(always)]
    fn read_frame(&mut self, python: &Interpreter, memory: &impl Memory) -> Option<Step> {
        let layout = &python.layout;
        let address = self.frame;
        self.copied.fill(address, layout.frame_length, memory)?;
        self.frame = self.copied.word(layout.frame_previous);
        if layout.frame_owner != ABSENT
            && self.copied.field(layout.frame_owner) as u8 >= FIRST_SHIM_OWNER
        {
            return Some(Step::Entry(address));
        }
        if layout.frame_is_entry != ABSENT {
            self.is_at_entry = self.copied.field(layout.frame_is_entry) & 0xff;
        }
        let copy = match layout.frame_copy {
            ABSENT => 0,
            offset => self.copied.field(offset) as u32,
        };
        let code = self.copied.word(layout.frame_code) & !POINTER_TAGS;
        let position = self.copied.field(layout.frame_instruction);
        let identity = self.read_code(python, code, memory)?.identity;

        let instruction = if layout.code_bytecode == ABSENT {
            (position as i32).wrapping_mul(layout.instruction_unit.into()).max(-2)
        } else {
            let bytecode = if copy == 0 {
                code.wrapping_add(layout.code_bytecode.into())
            } else {
                // An array of pointers, after its length.
                let copies = memory.word(code.wrapping_add(layout.code_copies.into()))?;
                memory.word(copies.wrapping_add(8 + 8 * u64::from(copy)))?
            };
            let offset = position.wrapping_sub(bytecode) as i64;
            let units = self.copied.word(layout.object_type.wrapping_add(8)) as i64;
            // An interrupt can find a frame half built, still pointing into its previous code object.
            if offset < -2 || offset > units.wrapping_mul(2) {
                return None;
            }
            offset.min(i32::MAX.into()) as i32
        };
        Some(Step::Frame(RawFrame { code, identity, instruction }))
    }

    /// Reads the code object at `address`, if that is what lies there.
    #[inline(always)]
    pub fn read_code(
        &mut self,
        python: &Interpreter,
        address: u64,
        memory: &impl Memory,
    ) -> Option<CodeFields> {
        let layout = &python.layout;
        let copied = &mut self.copied;
        copied.fill(address, layout.code_line_table.wrapping_add(8), memory)?;
        if copied.word(layout.object_type) != python.code_type {
            return None;
        }
        let name = copied.word(layout.code_file.wrapping_add(8));
        let file = copied.word(layout.code_file);
        let line_table = copied.word(layout.code_line_table);
        let first_line = copied.field(layout.code_first_line) as u32;
        let version = if layout.code_version == ABSENT {
            // The strings' addresses are reused as readily as the code's, so go by their contents.
            if file != self.hashed_file {
                self.hashed_file = file;
                self.file_hash = self.file_end.hash(file, layout.string_hash, memory).unwrap_or(0);
            }
            let name_hash = memory.word(name.wrapping_add(layout.string_hash.into()));
            mix(self.file_hash, name_hash.unwrap_or(0))
        } else {
            u64::from(copied.field(layout.code_version) as u32)
        };
        let addresses = mix(mix(mix(0, name), file), line_table);
        let identity = mix(mix(addresses, first_line.into()), version) as u32;
        Some(CodeFields { name, file, line_table, first_line, identity })
    }
}

/// Room for the end of a `str`. Any longer, and for a short one it would reach the reference count.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct StringEnd([u64; 5]);

impl StringEnd {
    /// For Python before 3.12. CPython's own hash is of no use, as a file's name seldom has one.
    #[inline(always)]
    fn hash(&mut self, string: u64, hash_offset: u8, memory: &impl Memory) -> Option<u64> {
        const IS_ASCII: u64 = 1 << 6;
        let hash_field = string.wrapping_add(hash_offset.into());
        memory.read(hash_field.wrapping_sub(8), bytemuck::must_cast_slice_mut(&mut self.0[..3]))?;
        let [length, _, state, ..] = self.0;
        let start = hash_field.wrapping_add(if state & IS_ASCII != 0 { 24 } else { 48 });
        let end = start.wrapping_add(length.wrapping_mul(state >> 2 & 7));
        memory.read(end.wrapping_sub(size_of::<Self>() as u64), bytemuck::bytes_of_mut(self))?;
        Some(self.0.iter().fold(length, |hash, &word| mix(hash, word)))
    }
}

/// A copy of the start of a structure. Words, since eBPF would load unaligned ones byte by byte.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct StructCopy([u64; 32]);

impl StructCopy {
    #[inline(always)]
    fn fill(&mut self, address: u64, length: u8, memory: &impl Memory) -> Option<()> {
        let bytes: &mut [u8; 256] = bytemuck::must_cast_mut(&mut self.0);
        memory.read(address, &mut bytes[..usize::from(length)])
    }

    #[inline(always)]
    fn word(&self, offset: u8) -> u64 {
        self.0[usize::from(offset / 8)]
    }

    /// The field at `offset` in the low bits, for the caller to cut to its width.
    #[inline(always)]
    fn field(&self, offset: u8) -> u64 {
        self.word(offset) >> (offset % 8 * 8)
    }
}
