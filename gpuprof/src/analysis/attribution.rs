//! Which frame of a stack a cost is attributed to.

use crate::{
    frameworks::{CodeOwner, Ownership},
    recording::{Frame, FrameKind, Stack},
};

/// The kinds of frame that a cost can be attributed to.
#[derive(Clone, Copy)]
pub enum Code {
    Python(CodeOwner),
    /// An operator or an annotation, from a trace.
    Operator,
}

#[derive(Debug, PartialEq)]
pub struct Attribution<T> {
    /// The innermost Python frame, or failing that the innermost operator.
    pub innermost: T,
    /// The user's frame, or the nearest thing to one.
    pub own: T,
}

/// Finds the user's frame among `frames`, which come innermost first.
///
/// That is the innermost frame of their own code. Failing that, it is the innermost of generated
/// code, then the innermost Python frame, then the outermost operator, which their code called.
pub fn attribute<T: Copy>(frames: impl IntoIterator<Item = (T, Code)>) -> Option<Attribution<T>> {
    let mut python = None;
    let mut generated = None;
    let mut operators = None;
    for (frame, code) in frames {
        match code {
            Code::Python(author) => {
                let innermost = *python.get_or_insert(frame);
                match author {
                    CodeOwner::User => return Some(Attribution { innermost, own: frame }),
                    CodeOwner::Generated => generated = generated.or(Some(frame)),
                    CodeOwner::Library => {}
                }
            }
            Code::Operator => {
                operators.get_or_insert(Attribution { innermost: frame, own: frame }).own = frame;
            }
        }
    }
    let python =
        python.map(|innermost| Attribution { innermost, own: generated.unwrap_or(innermost) });
    python.or(operators)
}

/// The line that a cost is attributed to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place<'a> {
    /// The innermost Python frame.
    pub frame: &'a Frame,
    /// If that is in a library, the user's own line that led there.
    pub caller: Option<&'a Frame>,
    /// Whether either frame comes from another thread's stack.
    pub is_inferred: bool,
}

impl<'a> Place<'a> {
    /// `None` for a stack with neither Python frames nor operators.
    pub fn of(stack: &'a Stack, ownership: &Ownership) -> Option<Self> {
        let mut is_inferred = false;
        let frames = stack.frames().filter_map(|frame| {
            is_inferred |= frame.kind == FrameKind::Inferred;
            let code = match frame.kind {
                FrameKind::Python => Code::Python(ownership.author_of(&frame.file)),
                FrameKind::Operator => Code::Operator,
                _ => return None,
            };
            Some(((frame, is_inferred), code))
        });
        let Attribution { innermost: (frame, _), own: (own, is_inferred) } = attribute(frames)?;
        Some(Self { frame, caller: (own != frame).then_some(own), is_inferred })
    }

    /// The user's line in `stack`, or the nearest thing to one.
    pub fn own_line(stack: &'a Stack, ownership: &Ownership) -> Option<&'a Frame> {
        Self::of(stack, ownership).map(Self::own)
    }

    /// The user's line, or the nearest thing to one.
    pub fn own(self) -> &'a Frame {
        self.caller.unwrap_or(self.frame)
    }
}

#[cfg(test)]
mod tests {
    use super::{
        Code::{self, Operator, Python},
        CodeOwner::{Generated, Library, User},
        attribute,
    };

    /// The positions of the innermost frame and of the user's.
    fn positions(frames: &[Code]) -> Option<(usize, usize)> {
        attribute(frames.iter().copied().enumerate()).map(|found| (found.innermost, found.own))
    }

    #[test]
    fn own_code_beats_generated_code_which_beats_a_library() {
        let frames = [Operator, Python(Library), Python(Generated), Python(User), Python(User)];
        assert_eq!(positions(&frames), Some((1, 3)));
        assert_eq!(positions(&frames[..3]), Some((1, 2)));
        assert_eq!(positions(&[Python(Library), Python(Library), Operator]), Some((0, 0)));
    }

    #[test]
    fn without_python_frames_the_outermost_operator_is_the_users() {
        assert_eq!(positions(&[Operator; 3]), Some((0, 2)));
        assert_eq!(positions(&[]), None);
    }
}
