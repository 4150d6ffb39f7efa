//! Builds stacks from a trace's names.

use super::names::{CallStack, Name, Names};
use crate::recording::{Frame, Interner, Stack};

/// Beyond this the interner starts anew, so that it holds on to no stack that has been pruned.
const MAX_INTERNED: usize = 200_000;

pub struct Stacks<'a> {
    pub names: &'a Names,
    interner: Interner,
}

impl<'a> Stacks<'a> {
    pub fn new(names: &'a Names) -> Self {
        Self { names, interner: Interner::default() }
    }

    pub fn push(&mut self, caller: &Stack, frame: Frame) -> Stack {
        if self.interner.len() > MAX_INTERNED {
            self.interner = Interner::default();
        }
        self.interner.push(caller, frame)
    }

    pub fn extend(&mut self, caller: &Stack, names: &[Name]) -> Stack {
        names
            .iter()
            .fold(caller.clone(), |stack, &name| self.push(&stack, self.names[name].clone()))
    }

    /// These frames, with each operator after the last function that its own stack shares.
    pub fn interleave(
        &mut self,
        base: &Stack,
        frames: &[Name],
        operators: impl Iterator<Item = (Name, CallStack)>,
    ) -> Stack {
        let names = self.names;
        let mut stack = base.clone();
        let mut merged = 0;
        let is_one_function = |&(&a, &b): &(&Name, &Name)| {
            (&names[a].name, &names[a].file) == (&names[b].name, &names[b].file)
        };
        for (operator, own) in operators {
            let shared =
                frames.iter().zip(names.frames_of(own)).take_while(is_one_function).count();
            stack = self.extend(&stack, &frames[merged..shared.max(merged)]);
            stack = self.extend(&stack, &[operator]);
            merged = shared.max(merged);
        }
        self.extend(&stack, &frames[merged..])
    }

    /// The outer lines that two stacks have in common.
    pub fn common(&mut self, one: CallStack, other: CallStack) -> Stack {
        let [one, other] = [one, other].map(|stack| self.names.frames_of(stack));
        let shared = one.iter().zip(other).take_while(|(a, b)| a == b).count();
        self.extend(&Stack::default(), &one[..shared])
    }
}
