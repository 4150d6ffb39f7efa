//! x86-64, by iced.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
    Register::{R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI},
};

use super::instruction::{CallKind, Flow, LiftedInstruction, Reference, Source};

const MIN_CALL_BYTES: usize = 2;
/// In the order of their numbers in a [`LiftedInstruction`]: the arguments, the others that a call may change,
/// and the rest.
const REGISTERS: [Register; 15] =
    [RDI, RSI, RDX, RCX, R8, R9, RAX, R10, R11, RBX, RBP, R12, R13, R14, R15];
const CHANGED_BY_CALL: u32 = (1 << 9) - 1;

pub fn references(code: &[u8], address: u64) -> Vec<Reference> {
    let reference = |instruction: Instruction| {
        let relative =
            instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address());
        match (instruction.mnemonic(), instruction.op1_kind()) {
            _ if instruction.is_call_near() => {
                Some(Reference::Call(instruction.near_branch_target()))
            }
            (Mnemonic::Call | Mnemonic::Jmp, _) => relative.map(Reference::CallThrough),
            (Mnemonic::Lea, _) => relative.map(Reference::Address),
            (Mnemonic::Mov | Mnemonic::Movq, OpKind::Memory) => relative.map(Reference::Load),
            (Mnemonic::Mov, _) => instruction.try_immediate(1).ok().map(Reference::Address),
            _ => None,
        }
    };
    let instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    instructions.into_iter().filter_map(reference).collect()
}

pub fn lift(code: &[u8], address: u64) -> Vec<LiftedInstruction> {
    let mut factory = InstructionInfoFactory::new();
    let lift_one = |instruction: Instruction| {
        let used = factory.info(&instruction).used_registers().iter();
        let changes = used
            .filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead))
            .filter_map(|used| number(used.register()))
            .fold(0, |mask, register| mask | 1 << register);
        let flow = flow(&instruction);
        LiftedInstruction {
            addresses: instruction.ip()..instruction.next_ip(),
            changes: if matches!(flow, Flow::Call(_)) { CHANGED_BY_CALL } else { changes },
            source: result(&instruction),
            flow,
        }
    };
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().map(lift_one).collect()
}

fn number(register: Register) -> Option<usize> {
    REGISTERS.iter().position(|&known| known == register.full_register())
}

fn flow(instruction: &Instruction) -> Flow {
    let target = instruction.near_branch_target();
    match instruction.flow_control() {
        FlowControl::Call => Flow::Call(Some(Source::Number(target))),
        FlowControl::IndirectCall => Flow::Call(operand(instruction, 0)),
        FlowControl::ConditionalBranch => Flow::Branch(target),
        FlowControl::UnconditionalBranch => Flow::Jump(target),
        FlowControl::IndirectBranch => Flow::ComputedJump,
        FlowControl::Return | FlowControl::Exception | FlowControl::Interrupt => Flow::End,
        _ if instruction.mnemonic() == Mnemonic::Nop => Flow::Padding,
        _ => Flow::Next,
    }
}

/// What it puts in a whole register.
fn result(instruction: &Instruction) -> Option<Source> {
    let bytes = instruction.op0_register().size();
    match instruction.mnemonic() {
        Mnemonic::Lea if bytes == 8 && instruction.is_ip_rel_memory_operand() => {
            Some(Source::Number(instruction.ip_rel_memory_address()))
        }
        Mnemonic::Mov if bytes == 8 => operand(instruction, 1),
        // Code that is linked at a fixed address has short addresses.
        Mnemonic::Mov if bytes == 4 => instruction.try_immediate(1).ok().map(Source::Number),
        _ => None,
    }
}

fn operand(instruction: &Instruction, position: u32) -> Option<Source> {
    match instruction.op_kind(position) {
        OpKind::Register => {
            Some(Source::Sum { register: number(instruction.op_register(position))?, amount: 0 })
        }
        OpKind::Memory => instruction
            .is_ip_rel_memory_operand()
            .then(|| Source::WordAt(instruction.ip_rel_memory_address())),
        _ => instruction.try_immediate(position).ok().map(Source::Number),
    }
}

pub fn last_call(code: &[u8]) -> Option<CallKind> {
    (MIN_CALL_BYTES..=code.len()).rev().find_map(|length| {
        let call = Decoder::new(64, &code[code.len() - length..], DecoderOptions::NONE).decode();
        let kind = call.is_call_near().then_some(CallKind::Direct);
        kind.or(call.is_call_near_indirect().then_some(CallKind::Indirect))
            .filter(|_| call.len() == length)
    })
}
