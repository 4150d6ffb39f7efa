//! On arm64, the kernel emulates a branch, `adr` and `adrp`.
//!
//! A probe must never pass `paciasp`. The kernel would put its own return address, with no
//! signature, in the place of a signed one, and the job would die as the function returns.

use crate::native::code::arm64::{Instruction::*, decode};

pub fn choose(code: &[u8]) -> Option<u64> {
    let (site, instruction) = decode(code, 0).find(|&(_, instruction)| instruction != Harmless)?;
    let is_emulated =
        matches!(instruction, Address { .. } | Page { .. } | Branch(_) | BranchRegister(_));
    let is_jumped_to = || {
        decode(code, 0).any(|(_, other)| matches!(other, Branch(to) if (1..=site).contains(&to)))
    };
    (is_emulated && !is_jumped_to()).then_some(site)
}

#[cfg(test)]
mod tests {
    const ADRP: u32 = 0xd000_c829;
    const BTI: u32 = 0xd503_245f;
    const CMP: u32 = 0xf100_001f;
    const B_EQ_NEXT: u32 = 0x5400_0020;
    const CBZ_BACK: u32 = 0xb4ff_ffe0;
    const PACIASP: u32 = 0xd503_233f;
    const STP: u32 = 0xa9bf_7bfd;
    const SUBS_X0: u32 = 0xf100_0400;

    fn choose(words: &[u32]) -> Option<u64> {
        super::choose(&Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())))
    }

    #[test]
    fn skips_only_what_leaves_the_call_untouched() {
        assert_eq!(choose(&[ADRP, CMP, B_EQ_NEXT]), Some(0));
        assert_eq!(choose(&[BTI, CMP, B_EQ_NEXT]), Some(8));
        for first in [PACIASP, STP, SUBS_X0] {
            assert_eq!(choose(&[first, ADRP]), None);
        }
    }

    #[test]
    fn avoids_the_head_of_a_loop() {
        assert_eq!(choose(&[BTI, CMP, CBZ_BACK]), None);
    }
}
