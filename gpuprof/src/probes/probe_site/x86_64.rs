//! On x86-64, the kernel emulates a `push`, a jump or a call.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};

pub fn choose(code: &[u8]) -> Option<u64> {
    let instructions = || Decoder::with_ip(64, code, 0, DecoderOptions::NONE).into_iter();
    let site = instructions().find(|instruction| !changes_only_flags(instruction))?;
    let is_jumped_to =
        || instructions().any(|other| (1..=site.ip()).contains(&other.near_branch_target()));
    (is_emulated(&site) && !is_jumped_to()).then(|| site.ip())
}

fn changes_only_flags(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Endbr64 | Mnemonic::Cmp | Mnemonic::Test)
}

fn is_emulated(instruction: &Instruction) -> bool {
    let pushes_register = instruction.mnemonic() == Mnemonic::Push
        && instruction.op0_kind() == OpKind::Register
        && instruction.op0_register().is_gpr64();
    pushes_register
        || instruction.is_jcc_short_or_near()
        || instruction.is_jmp_short_or_near()
        || instruction.is_call_near()
}

#[cfg(test)]
mod tests {
    use super::choose;

    const CMP: &[u8] = &[0x81, 0x3d, 0x3e, 0x4b, 0x3b, 0x05, 0x00, 0xba, 0x1c, 0x32];
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const JE_NEXT: &[u8] = &[0x74, 0x00];
    const PUSH_RBP: &[u8] = &[0x55];
    const SUB_RSP: &[u8] = &[0x48, 0x83, 0xec, 0x18];
    const MOV_EDI: &[u8] = &[0x89, 0xf7];

    #[test]
    fn skips_only_what_leaves_the_call_untouched() {
        assert_eq!(choose(&[CMP, JE_NEXT, PUSH_RBP].concat()), Some(10));
        assert_eq!(choose(&[ENDBR64, PUSH_RBP].concat()), Some(4));
        assert_eq!(choose(&[PUSH_RBP, CMP, JE_NEXT].concat()), Some(0));
        assert_eq!(choose(&[SUB_RSP, PUSH_RBP].concat()), None);
        assert_eq!(choose(&[ENDBR64, MOV_EDI, PUSH_RBP].concat()), None);
    }

    #[test]
    fn avoids_the_head_of_a_loop() {
        let jump_back_to_cmp = &[0x75, 0xf4];
        assert_eq!(choose(&[ENDBR64, CMP, jump_back_to_cmp].concat()), None);
    }

    #[test]
    fn stays_at_the_entry_of_what_it_cannot_decode() {
        assert_eq!(choose(&[]), None);
        assert_eq!(choose(&[CMP, &JE_NEXT[..1]].concat()), None);
    }
}
