//! The deepest frame that a set of launches have in common.

use crate::recording::Stack;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CommonCaller {
    /// `None` for launches that were not seen.
    pub stack: Option<Stack>,
    /// Whether the launches come from several stacks.
    pub is_common: bool,
}

impl CommonCaller {
    pub fn of_line(stack: Stack) -> Self {
        Self { stack: Some(stack), is_common: false }
    }

    /// `None` if there are none.
    pub fn of_all<'a>(callers: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let mut callers = callers.into_iter();
        let mut common = callers.next()?.clone();
        callers.for_each(|caller| common.include(caller));
        Some(common)
    }

    /// Moves outwards until it includes the launches of `other` too.
    pub fn include(&mut self, other: &Self) {
        self.is_common |= other.is_common;
        if self.stack != other.stack {
            let both = self.stack.as_ref().zip(other.stack.as_ref());
            let stack = both.map(|(ours, theirs)| ours.common_with(theirs)).unwrap_or_default();
            *self = Self { stack: Some(stack), is_common: true };
        }
    }

    pub fn with(&self, other: &Self) -> Self {
        let mut common = self.clone();
        common.include(other);
        common
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.with(other) == *self
    }
}
