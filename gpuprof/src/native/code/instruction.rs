//! What the decoders say of instructions, in the same terms for both architectures.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    Direct,
    Indirect,
}

/// What an instruction does with an address that the code alone gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reference {
    /// Takes it as a value.
    Address(u64),
    /// Reads the word there.
    Load(u64),
    Call(u64),
    /// Calls, or jumps to, what the word there points to.
    CallThrough(u64),
}

/// One instruction, on either machine. The registers of a call's arguments are numbered from zero.
pub struct LiftedInstruction {
    pub addresses: Range<u64>,
    pub flow: Flow,
    /// The registers that it may change, a bit for each.
    pub changes: u32,
    /// What it puts in the one that it changes, if that is known.
    pub source: Option<Source>,
}

/// Where the processor goes after an instruction.
#[derive(Clone, Copy)]
pub enum Flow {
    Next,
    /// Does nothing, and may only fill the gap before a label.
    Padding,
    Call(Option<Source>),
    /// There, or to the next instruction.
    Branch(u64),
    Jump(u64),
    /// As for a `switch`.
    ComputedJump,
    End,
}

impl Flow {
    pub fn target(self) -> Option<u64> {
        match self {
            Self::Branch(target) | Self::Jump(target) => Some(target),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Source {
    Number(u64),
    Sum { register: usize, amount: u64 },
    WordAt(u64),
    Word { register: usize, offset: u64 },
}
