//! arm64: the few instructions that make addresses, or branch.

use super::{CallKind, Reference};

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
    let (to, from) = (bits(0, 5) as usize, bits(5, 5) as usize);
    let distance = signed(5, 19) << 2 | bits(29, 2) as i64;
    // A subtraction or a conjunction, with a number or a register, whose result goes nowhere.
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
    } else if word == 0xd503_201f
        || is(0xffff_ff3f, 0xd503_241f)
        || comparisons.iter().any(|&pattern| is(0x7f80_001f, pattern))
    {
        Instruction::Harmless
    } else {
        Instruction::Other
    }
}

/// An address takes two instructions, which may lie far apart. So a register is taken to keep its
/// value until another such instruction sets it, which at worst adds an address of nothing.
pub fn references(code: &[u8], start: u64) -> Vec<Reference> {
    let mut held = [None; 32];
    let reference = |(_, instruction)| {
        let plus = |from: usize, amount| match held[from] {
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
                return match held[from]? {
                    Reference::Address(target) => Some(Reference::Call(target)),
                    Reference::Load(place) => Some(Reference::CallThrough(place)),
                    _ => None,
                };
            }
            _ => return None,
        };
        held[to] = value;
        value.filter(|_| !matches!(instruction, Instruction::Page { .. }))
    };
    decode(code, start).filter_map(reference).collect()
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
