//! x86-64, by iced.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};

use super::{CallKind, Reference};

const SHORTEST_CALL: usize = 2;

pub fn references(code: &[u8], address: u64) -> Vec<Reference> {
    let reference = |it: Instruction| {
        let relative = it.is_ip_rel_memory_operand().then(|| it.ip_rel_memory_address());
        match (it.mnemonic(), it.op1_kind()) {
            _ if it.is_call_near() => Some(Reference::Call(it.near_branch_target())),
            (Mnemonic::Call | Mnemonic::Jmp, _) => relative.map(Reference::CallThrough),
            (Mnemonic::Lea, _) => relative.map(Reference::Address),
            (Mnemonic::Mov | Mnemonic::Movq, OpKind::Memory) => relative.map(Reference::Load),
            (Mnemonic::Mov, _) => it.try_immediate(1).ok().map(Reference::Address),
            _ => None,
        }
    };
    let instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    instructions.into_iter().filter_map(reference).collect()
}

pub fn last_call(code: &[u8]) -> Option<CallKind> {
    (SHORTEST_CALL..=code.len()).rev().find_map(|length| {
        let call = Decoder::new(64, &code[code.len() - length..], DecoderOptions::NONE).decode();
        let kind = call.is_call_near().then_some(CallKind::Direct);
        kind.or(call.is_call_near_indirect().then_some(CallKind::Indirect))
            .filter(|_| call.len() == length)
    })
}
