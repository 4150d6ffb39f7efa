//! Reads the running thread's memory in bulk. A read costs as much as copying 6 KiB does.
//!
//! One copy grows upwards on the native stack, and moves on when it is full. The other holds Python's
//! frames, whose callers lie below them. Each is as long as it had to be last time, so usually one read
//! fills it.

use bytemuck::{Pod, Zeroable};
use gpuprof_common::{events::PAGE, python::Memory};

use crate::{memory::UserMemory, verifier::at_most};

const STACK_BYTES: u64 = 16 << 10;
const DEEPEST_STACK: u64 = 1 << 20;
const HEAP_BYTES: u64 = 8 << 10;
/// A field's offset is a byte, so no field of something in a copy lies beyond this.
const SLACK: u64 = 256;
const WORDS: usize = (STACK_BYTES + HEAP_BYTES + SLACK) as usize / 8;
const IN_PAGE: u64 = PAGE as u64 - 1;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Copies([u64; WORDS]);

/// Which addresses the copies hold.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MemorySnapshot {
    stack: Extent,
    heap: Extent,
    /// Where the native stack may lie.
    native: Extent,
    /// How far up and down the last thread on this CPU had to read.
    highest: u64,
    lowest: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Extent {
    start: u64,
    length: u64,
}

impl Extent {
    #[inline(always)]
    fn offset(self, address: u64, length: u64) -> Option<u64> {
        let offset = address.wrapping_sub(self.start);
        (offset < self.length && offset + length <= self.length).then_some(offset)
    }
}

impl MemorySnapshot {
    /// Forgets what was copied.
    #[inline(always)]
    pub fn start_at(&mut self, sp: u64) {
        (self.stack, self.heap.length) = (Extent { start: sp & !7, length: 0 }, 0);
        self.native = Extent { start: sp & !7, length: STACK_BYTES };
    }

    /// A thread's stack ends below its thread pointer. Nothing lies above the main thread's.
    #[inline(always)]
    pub fn end_stack_at(&mut self, thread_pointer: u64) {
        self.native.length = thread_pointer.wrapping_sub(self.native.start).min(DEEPEST_STACK);
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        (self.stack.length, self.heap.length) = (0, 0);
    }

    /// Where the copies have these bytes.
    #[inline(always)]
    pub fn find(&self, address: u64, length: u64) -> Option<u64> {
        let in_heap = self.heap.offset(address, length).map(|offset| offset + STACK_BYTES);
        let offset = in_heap.or_else(|| self.stack.offset(address, length))?;
        at_most(offset, STACK_BYTES + HEAP_BYTES - 8)
    }

    #[inline(always)]
    pub fn find_on_stack(&self, address: u64, length: u64) -> Option<u64> {
        at_most(self.stack.offset(address, length)?, STACK_BYTES)
    }

    /// Notes how far down the chain of frames went.
    #[inline(always)]
    pub fn set_lowest(&mut self, lowest: u64) {
        self.lowest = lowest;
    }

    /// Tries to bring these bytes into `copies`.
    #[inline(always)]
    pub fn fill(&mut self, copies: &mut Copies, address: u64, length: u64) -> bool {
        let end = address.wrapping_add(length);
        if self.native.offset(address, length).is_some() {
            let is_first = self.stack.length == 0;
            let moves_up =
                address > self.stack.start && end.wrapping_sub(self.stack.start) > STACK_BYTES;
            if moves_up || address < self.stack.start {
                self.stack = Extent { start: address & !7, length: 0 };
            }
            let page_end = (end.wrapping_sub(1) | IN_PAGE).wrapping_add(1);
            let may_guess = (is_first || moves_up)
                && self.native.offset(self.highest.wrapping_sub(PAGE as u64), 8).is_some();
            if may_guess
                && self.highest >= page_end
                && copies.read_stack(&mut self.stack, self.highest).is_some()
            {
                return true;
            }
            if may_guess || is_first || page_end > self.highest {
                self.highest = page_end;
            }
            if copies.read_stack(&mut self.stack, page_end).is_some() {
                return true;
            }
        }
        let is_near = end.wrapping_sub(self.lowest) <= HEAP_BYTES && self.lowest <= address;
        is_near && copies.read_heap(&mut self.heap, self.lowest, end).is_some()
            || copies.read_heap(&mut self.heap, address & !IN_PAGE, end).is_some()
    }
}

impl Copies {
    /// `position` is from [`MemorySnapshot::find`].
    #[inline(always)]
    pub fn word(&self, position: u64, field: u8) -> u64 {
        let offset = (position + u64::from(field)) & !7;
        // SAFETY: `find` leaves room for any field.
        unsafe { self.0.as_ptr().byte_add(offset as usize).read() }
    }

    #[inline(always)]
    fn read_stack(&mut self, stack: &mut Extent, end: u64) -> Option<()> {
        let from = at_most(stack.length, STACK_BYTES)?;
        let length = end.wrapping_sub(stack.start).min(STACK_BYTES).wrapping_sub(from);
        // The verifier knows only the two bounds, so the sum of both must fit.
        let length = match from {
            0 => self.read(0, stack.start, at_most(length, STACK_BYTES)?),
            _ => self.read(from, stack.start + from, at_most(length.min(HEAP_BYTES), HEAP_BYTES)?),
        }?;
        stack.length += length;
        Some(())
    }

    #[inline(always)]
    fn read_heap(&mut self, heap: &mut Extent, start: u64, end: u64) -> Option<()> {
        heap.length = 0;
        let length =
            self.read(STACK_BYTES, start, at_most(end.wrapping_sub(start), HEAP_BYTES)?)?;
        *heap = Extent { start, length };
        Some(())
    }

    #[inline(always)]
    fn read(&mut self, position: u64, address: u64, length: u64) -> Option<u64> {
        // SAFETY: the callers bound both.
        let into = unsafe {
            let start = self.0.as_mut_ptr().cast::<u8>().add(position as usize);
            core::slice::from_raw_parts_mut(start, length as usize)
        };
        UserMemory.read(address, into).map(|()| length)
    }
}
