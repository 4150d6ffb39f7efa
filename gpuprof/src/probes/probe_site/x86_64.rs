//! On x86-64, the kernel emulates a `push`, a jump or a call.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

pub fn choose(code: &[u8], needs_arguments: bool) -> Option<u64> {
    let instructions = || Decoder::with_ip(64, code, 0, DecoderOptions::NONE).into_iter();
    let site = instructions().find(|instruction| !is_harmless(instruction, needs_arguments))?;
    let is_jumped_to =
        || instructions().any(|other| (1..=site.ip()).contains(&other.near_branch_target()));
    (is_emulated(&site) && !is_jumped_to()).then(|| site.ip())
}

fn is_harmless(instruction: &Instruction, needs_arguments: bool) -> bool {
    let changed = instruction.op0_register();
    match instruction.mnemonic() {
        Mnemonic::Endbr64 | Mnemonic::Cmp | Mnemonic::Test => true,
        Mnemonic::Mov | Mnemonic::Add if instruction.op0_kind() == OpKind::Register => {
            changed == Register::RAX || changed == Register::RDI && !needs_arguments
        }
        _ => false,
    }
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
    fn choose(code: &[u8]) -> Option<u64> {
        super::choose(code, true)
    }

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
    fn passes_a_change_to_an_argument_only_if_that_is_not_needed() {
        let load_rax: &[u8] = &[0x48, 0x8b, 0x05, 0xb9, 0x16, 0x10, 0x00];
        let load_rdi: &[u8] = &[0x48, 0x8b, 0x3f];
        assert_eq!(choose(&[load_rax, PUSH_RBP].concat()), Some(7));
        assert_eq!(choose(&[load_rdi, PUSH_RBP].concat()), None);
        assert_eq!(super::choose(&[load_rdi, PUSH_RBP].concat(), false), Some(3));
        assert_eq!(super::choose(&[SUB_RSP, PUSH_RBP].concat(), false), None);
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
