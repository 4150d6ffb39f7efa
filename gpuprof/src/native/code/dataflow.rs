//! Finds what a function passes to a call, by following each path to that call backwards.
//!
//! The nearest instruction that sets the register is not enough: compilers merge the identical ends of
//! several branches, so one call can be reached with several values.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::instruction::{Flow, LiftedInstruction, Source};

/// How many moves and additions a value is followed through.
const MAX_DEPTH: u32 = 6;
/// How many instructions one search may visit, since the code is the job's and can be of any shape.
const MAX_STEPS: usize = 100_000;

/// Addresses are as linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Address(u64),
    /// Whatever is kept at this address.
    WordAt(u64),
    /// Whatever the function was given as its argument at this position.
    Argument(usize),
}

pub struct Function {
    instructions: Vec<LiftedInstruction>,
    /// For each instruction, whether the one before it falls through to it.
    falls_through: Vec<bool>,
    /// The instructions that jump to an address.
    jumps: FxHashMap<u64, Vec<usize>>,
    computed_jumps: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    function: &'a Function,
    index: usize,
}

impl Function {
    /// The first instruction is the entry. `never_returns` is asked of the addresses that are called.
    pub fn new(instructions: Vec<LiftedInstruction>, never_returns: impl Fn(u64) -> bool) -> Self {
        let mut jumps = FxHashMap::<_, Vec<_>>::default();
        let mut computed_jumps = Vec::new();
        for (index, instruction) in instructions.iter().enumerate() {
            if let Some(target) = instruction.flow.target() {
                jumps.entry(target).or_default().push(index);
            } else if matches!(instruction.flow, Flow::ComputedJump) {
                computed_jumps.push(index);
            }
        }
        let mut falls_through = vec![false];
        for (index, (instruction, next)) in
            instructions.iter().zip(instructions.iter().skip(1)).enumerate()
        {
            let continues = match instruction.flow {
                // Asking is slow, and only a jump target can follow a call that never returns.
                Flow::Call(Some(Source::Number(target)))
                    if matches!(next.flow, Flow::Padding)
                        || jumps.contains_key(&next.addresses.start) =>
                {
                    !never_returns(target)
                }
                Flow::Next | Flow::Call(_) | Flow::Branch(_) => true,
                Flow::Padding => {
                    index == 0
                        || falls_through[index]
                        || jumps.contains_key(&instruction.addresses.start)
                }
                Flow::Jump(_) | Flow::ComputedJump | Flow::End => false,
            };
            falls_through.push(continues && instruction.addresses.end == next.addresses.start);
        }
        Self { instructions, falls_through, jumps, computed_jumps }
    }

    pub fn calls(&self) -> impl Iterator<Item = Call<'_>> {
        let is_call = |index: &usize| matches!(self.instructions[*index].flow, Flow::Call(_));
        (0..self.instructions.len()).filter(is_call).map(|index| Call { function: self, index })
    }
}

impl Call<'_> {
    pub fn addresses(self) -> Range<u64> {
        self.function.instructions[self.index].addresses.clone()
    }

    pub fn target(self) -> Option<Value> {
        let Flow::Call(target) = self.function.instructions[self.index].flow else { return None };
        ValueSearch::new(self.function, &|_| true).evaluate(target?, self.index, 0)
    }

    /// `None` unless it is the same on every path here. `could_be` says which values make sense.
    pub fn argument(self, position: usize, could_be: &dyn Fn(Value) -> bool) -> Option<Value> {
        ValueSearch::new(self.function, could_be).value(position, self.index, 0)
    }
}

struct ValueSearch<'a> {
    function: &'a Function,
    could_be: &'a dyn Fn(Value) -> bool,
    steps_left: usize,
    is_at_switch: bool,
}

impl<'a> ValueSearch<'a> {
    fn new(function: &'a Function, could_be: &'a dyn Fn(Value) -> bool) -> Self {
        Self { function, could_be, steps_left: MAX_STEPS, is_at_switch: false }
    }

    /// What a register holds as the instruction at `index` starts.
    fn value(&mut self, register: usize, index: usize, depth: u32) -> Option<Value> {
        let function = self.function;
        let mut found = None;
        let mut agrees = |value| (*found.get_or_insert(value) == value).then_some(());
        let mut seen = FxHashSet::default();
        let mut pending = vec![index];
        while let Some(index) = pending.pop() {
            let jumps = function.jumps.get(&function.instructions[index].addresses.start);
            let previous = function.falls_through[index].then(|| index - 1);
            if index == 0 {
                agrees(Value::Argument(register))?;
            } else if jumps.is_none() && previous.is_none() {
                // It is a case of a `switch`, or handles an exception.
                return None;
            }
            for before in jumps.into_iter().flatten().copied().chain(previous) {
                self.steps_left = self.steps_left.checked_sub(1)?;
                let instruction = &function.instructions[before];
                match (seen.insert(before), instruction.changes & 1 << register != 0) {
                    (false, _) => {}
                    (true, false) => pending.push(before),
                    (true, true) => agrees(self.evaluate(instruction.source?, before, depth)?)?,
                }
            }
        }
        found.filter(|&value| !self.switch_has_other(register, value))
    }

    /// A `switch` may jump to any of the instructions that were followed, with what it has in the register.
    fn switch_has_other(&mut self, register: usize, value: Value) -> bool {
        if std::mem::replace(&mut self.is_at_switch, true) {
            return false;
        }
        let has_other = self.function.computed_jumps.iter().any(|&jump| {
            let held = self.value(register, jump, 0);
            held.is_some_and(|other| other != value && (self.could_be)(other))
        });
        self.is_at_switch = false;
        has_other || self.steps_left == 0
    }

    fn evaluate(&mut self, source: Source, index: usize, depth: u32) -> Option<Value> {
        let mut held =
            |register| (depth < MAX_DEPTH).then(|| self.value(register, index, depth + 1))?;
        let plus = |value, amount| match value {
            Value::Address(address) => Some(u64::wrapping_add(address, amount)),
            Value::WordAt(_) | Value::Argument(_) => None,
        };
        match source {
            Source::Number(number) => Some(Value::Address(number)),
            Source::WordAt(address) => Some(Value::WordAt(address)),
            Source::Sum { register, amount: 0 } => held(register),
            Source::Sum { register, amount } => plus(held(register)?, amount).map(Value::Address),
            Source::Word { register, offset } => plus(held(register)?, offset).map(Value::WordAt),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Function, Value};
    use crate::native::code::{arm64, x86_64};

    fn first_arguments(function: &Function) -> Vec<Option<Value>> {
        function.calls().map(|call| call.argument(0, &|_| true)).collect()
    }

    fn of_x86(code: &[&[u8]]) -> Vec<Option<Value>> {
        first_arguments(&Function::new(x86_64::lift(&code.concat(), 0), |_| false))
    }

    const CALL: &[u8] = &[0xe8, 0, 1, 0, 0];
    const MOV_EDI_1: &[u8] = &[0xbf, 1, 0, 0, 0];
    const MOV_EDI_2: &[u8] = &[0xbf, 2, 0, 0, 0];
    const JE_PAST_MOV: &[u8] = &[0x74, 5];

    #[test]
    fn a_call_that_two_branches_share_has_a_value_only_if_they_agree() {
        assert_eq!(of_x86(&[MOV_EDI_1, JE_PAST_MOV, MOV_EDI_2, CALL]), [None]);
        assert_eq!(of_x86(&[JE_PAST_MOV, MOV_EDI_2, CALL]), [None]);
        assert_eq!(of_x86(&[MOV_EDI_2, JE_PAST_MOV, MOV_EDI_2, CALL]), [Some(Value::Address(2))]);
        let jump_back_to_call = &[0xeb, 0xf4];
        assert_eq!(of_x86(&[MOV_EDI_1, CALL, MOV_EDI_2, jump_back_to_call]), [None]);
    }

    #[test]
    fn a_value_does_not_outlast_a_call_or_a_conditional_move() {
        assert_eq!(of_x86(&[MOV_EDI_1, CALL, CALL]), [Some(Value::Address(1)), None]);
        let cmove_rdi_rax = &[0x48, 0x0f, 0x44, 0xf8];
        assert_eq!(of_x86(&[MOV_EDI_1, cmove_rdi_rax, CALL]), [None]);
    }

    #[test]
    fn a_switch_may_jump_past_the_nearest_value() {
        let je_past_switch = &[0x74, 2];
        let jmp_rax = &[0xff, 0xe0];
        assert_eq!(of_x86(&[MOV_EDI_1, je_past_switch, jmp_rax, MOV_EDI_2, CALL]), [None]);
    }

    #[test]
    fn on_arm64_a_value_is_put_together_from_its_parts() {
        let words: [u32; 10] = [
            0xd000_0013, // adrp x19, 0x12000
            0xaa02_03e0, // mov x0, x2
            0x9400_0100, // bl
            0x9104_8273, // add x19, x19, #0x120
            0xf85f_8260, // ldur x0, [x19, #-8]
            0xfd00_0be0, // str d0, [sp, #16]
            0x9400_0100, // bl
            0xa941_4ff4, // ldp x20, x19, [sp, #16]
            0xf940_0260, // ldr x0, [x19]
            0x9400_0100, // bl
        ];
        let instructions = arm64::lift(words.map(u32::to_le_bytes).as_flattened(), 0x10000);
        assert_eq!(
            first_arguments(&Function::new(instructions, |_| false)),
            [Some(Value::Argument(2)), Some(Value::WordAt(0x12118)), None]
        );
    }
}
