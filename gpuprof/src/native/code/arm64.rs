//! arm64: the few instructions that make addresses, or branch.

use super::instruction::{CallKind, Flow, LiftedInstruction, Reference, Source};

/// `x0` to `x18`, and `x30`.
const CHANGED_BY_CALL: u32 = ((1 << 19) - 1) | 1 << 30;
/// The number that means the stack pointer, or zero.
const NO_REGISTER: u32 = 31;
const NOP: u32 = 0xd503_201f;

/// Registers are given by their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    /// `adr`.
    Address {
        to: usize,
        address: u64,
    },
    /// `adrp`, which leaves the lower bits to an addition or a load.
    Page {
        to: usize,
        address: u64,
    },
    Add {
        to: usize,
        from: usize,
        amount: u64,
    },
    Load {
        to: usize,
        from: usize,
        offset: u64,
    },
    Call(u64),
    /// With or without a condition.
    Branch(u64),
    CallRegister(usize),
    BranchRegister(usize),
    /// `nop`, `bti`, `cmp` or `tst`, which change the flags at most.
    Harmless,
    Other,
}

/// Each with its address.
pub fn decode(code: &[u8], start: u64) -> impl Iterator<Item = (u64, Instruction)> {
    code.as_chunks().0.iter().zip(0..).map(move |(&word, index)| {
        let address = start.wrapping_add(4 * index);
        (address, decode_one(u32::from_le_bytes(word), address))
    })
}

fn decode_one(word: u32, address: u64) -> Instruction {
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    let bits = |lowest: u32, count: u32| u64::from(word >> lowest & ((1 << count) - 1));
    let signed = |lowest, count| (bits(lowest, count) as i64) << (64 - count) >> (64 - count);
    let target = |lowest, count| address.wrapping_add_signed(4 * signed(lowest, count));
    let to = bits(0, 5) as usize;
    let from = bits(5, 5) as usize;
    let distance = signed(5, 19) << 2 | bits(29, 2) as i64;
    // A subtraction or an `and`, with a number or a register, whose result goes nowhere.
    let comparisons = [0x7100_001f, 0x6b00_001f, 0x7200_001f, 0x6a00_001f];

    if is(0x9f00_0000, 0x1000_0000) {
        Instruction::Address { to, address: address.wrapping_add_signed(distance) }
    } else if is(0x9f00_0000, 0x9000_0000) {
        Instruction::Page { to, address: (address & !0xfff).wrapping_add_signed(distance << 12) }
    } else if is(0xffc0_0000, 0x9100_0000) {
        Instruction::Add { to, from, amount: bits(10, 12) }
    } else if is(0xffc0_0000, 0xf940_0000) {
        Instruction::Load { to, from, offset: 8 * bits(10, 12) }
    } else if is(0xfc00_0000, 0x9400_0000) {
        Instruction::Call(target(0, 26))
    } else if is(0xfc00_0000, 0x1400_0000) {
        Instruction::Branch(target(0, 26))
    } else if is(0xff00_0010, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) {
        Instruction::Branch(target(5, 19))
    } else if is(0x7e00_0000, 0x3600_0000) {
        Instruction::Branch(target(5, 14))
    } else if is(0xffff_fc1f, 0xd63f_0000) {
        Instruction::CallRegister(from)
    } else if is(0xffff_fc1f, 0xd61f_0000) {
        Instruction::BranchRegister(from)
    } else if word == NOP
        || is(0xffff_ff3f, 0xd503_241f)
        || comparisons.iter().any(|&pattern| is(0x7f80_001f, pattern))
    {
        Instruction::Harmless
    } else {
        Instruction::Other
    }
}

/// An address takes two instructions, which may lie far apart. So a register is taken to keep its
/// value until another such instruction sets it, which at worst reports a spurious address.
pub fn references(code: &[u8], start: u64) -> Vec<Reference> {
    let mut registers = [None; 32];
    let reference = |(_, instruction)| {
        let plus = |from: usize, amount| match registers[from] {
            Some(Reference::Address(address)) => Some(u64::wrapping_add(address, amount)),
            _ => None,
        };
        let (to, value) = match instruction {
            Instruction::Address { to, address } | Instruction::Page { to, address } => {
                (to, Some(Reference::Address(address)))
            }
            Instruction::Add { to, from, amount } => {
                (to, plus(from, amount).map(Reference::Address))
            }
            Instruction::Load { to, from, offset } => (to, plus(from, offset).map(Reference::Load)),
            Instruction::Call(target) => return Some(Reference::Call(target)),
            Instruction::CallRegister(from) | Instruction::BranchRegister(from) => {
                return match registers[from]? {
                    Reference::Address(target) => Some(Reference::Call(target)),
                    Reference::Load(place) => Some(Reference::CallThrough(place)),
                    _ => None,
                };
            }
            _ => return None,
        };
        registers[to] = value;
        value.filter(|_| !matches!(instruction, Instruction::Page { .. }))
    };
    decode(code, start).filter_map(reference).collect()
}

pub fn lift(code: &[u8], start: u64) -> Vec<LiftedInstruction> {
    let words = code.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    let lift_one = |(word, (address, instruction)): (u32, (u64, Instruction))| {
        let is = |mask: u32, pattern: u32| word & mask == pattern;
        let flow = match instruction {
            Instruction::Call(target) => Flow::Call(Some(Source::Number(target))),
            Instruction::CallRegister(register) => {
                Flow::Call(Some(Source::Sum { register, amount: 0 }))
            }
            Instruction::Branch(target) if is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target),
            Instruction::Branch(target) => Flow::Branch(target),
            // The other branches to a register, which may check its signature. `brk` and `udf`.
            _ if is(0xfee0_0000, 0xd620_0000) => Flow::Call(None),
            _ if is(0xfee0_0000, 0xd600_0000) => Flow::ComputedJump,
            _ if is(0xfe00_0000, 0xd600_0000) || is(0xffe0_0000, 0xd420_0000) => Flow::End,
            _ if is(0xffff_0000, 0) => Flow::End,
            _ if word == NOP => Flow::Padding,
            _ => Flow::Next,
        };
        let changes = match flow {
            Flow::Call(_) => CHANGED_BY_CALL,
            Flow::Next => changed_by(word),
            _ => 0,
        };
        let source = result(word, instruction).filter(|_| word & 31 != NO_REGISTER);
        LiftedInstruction { addresses: address..address.wrapping_add(4), flow, changes, source }
    };
    words.zip(decode(code, start)).map(lift_one).collect()
}

/// What an instruction puts in its first register.
fn result(word: u32, instruction: Instruction) -> Option<Source> {
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    let register = word as usize >> 5 & 31;
    match instruction {
        Instruction::Address { address, .. } | Instruction::Page { address, .. } => {
            Some(Source::Number(address))
        }
        Instruction::Load { offset, .. } => Some(Source::Word { register, offset }),
        // `ldur`, whose offset has a sign.
        _ if is(0xffe0_0c00, 0xf840_0000) => {
            Some(Source::Word { register, offset: i64::from((word << 11) as i32 >> 23) as u64 })
        }
        // `add` or `sub` of a number, which may be shifted.
        _ if is(0xbf80_0000, 0x9100_0000) => {
            let amount = u64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1));
            let amount = if is(1 << 30, 0) { amount } else { amount.wrapping_neg() };
            Some(Source::Sum { register, amount })
        }
        // `mov` from a register.
        _ => is(0xffe0_ffe0, 0xaa00_03e0)
            .then_some(Source::Sum { register: word as usize >> 16 & 31, amount: 0 }),
    }
}

/// The general registers that an instruction other than a branch may change.
fn changed_by(word: u32) -> u32 {
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    let bit = |position: u32| word >> position & 1 != 0;
    let register = |lowest: u32, is_changed: bool| u32::from(is_changed) << (word >> lowest & 31);
    let is_general = !bit(26);
    if is(0x3a00_0000, 0x2800_0000) {
        // A load or a store of a pair, which may move its base.
        let loads = is_general && bit(22);
        register(0, loads) | register(10, loads) | register(5, bit(23))
    } else if is(0x3a00_0000, 0x3800_0000) {
        // Of one register. An atomic operation loads too.
        let loads = bit(22) || bit(23) || !bit(24) && bit(21) && !bit(11);
        register(0, is_general && loads) | register(5, !bit(24) && bit(10))
    } else if is(0x0a00_0000, 0x0800_0000) {
        // `ldar` guards each static variable. The rest are rare, and name up to five registers.
        match is_general {
            true if is(0x3fff_fc00, 0x08df_fc00) => register(0, true),
            true => u32::MAX,
            false => register(5, true),
        }
    } else if is(0x0e00_0000, 0x0e00_0000) {
        // Of the vector instructions, only conversions and moves write a general register.
        let converts = is(0x5f20_fc00, 0x1e20_0000) || is(0x5f20_0000, 0x1e00_0000);
        register(0, converts || is(0xbfe0_ec00, 0x0e00_2c00))
    } else {
        register(0, true)
    }
}

pub fn last_call(code: &[u8]) -> Option<CallKind> {
    match decode_one(u32::from_le_bytes(*code.last_chunk()?), 0) {
        Instruction::Call(_) => Some(CallKind::Direct),
        Instruction::CallRegister(_) => Some(CallKind::Indirect),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::{Reference::*, references};

    #[test]
    fn addresses_are_put_together_from_their_halves() {
        let words: [u32; 9] = [
            0xf0ff_ffe1, // adrp x1, 0xf000
            0xd000_0010, // adrp x16, 0x12000
            0x9104_8020, // add x0, x1, #0x120
            0xf940_0e11, // ldr x17, [x16, #24]
            0xd63f_0220, // blr x17
            0x97ff_fffb, // bl 0x10000
            0xf940_0bf1, // ldr x17, [sp, #16]
            0xd63f_0220, // blr x17
            0xd61f_0000, // br x0
        ];
        let found = references(words.map(u32::to_le_bytes).as_flattened(), 0x10000);
        let slot = 0x12018;
        assert_eq!(
            found,
            [Address(0xf120), Load(slot), CallThrough(slot), Call(0x10000), Call(0xf120)]
        );
    }
}
