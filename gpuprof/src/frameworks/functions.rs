//! Names libraries' Python functions, so that tables can list them.

use super::library_path;
use crate::recording::{Frame, FrameKind, Stack};

/// The start of a file's path within its library, and a function there.
pub type Function = (&'static str, &'static str);
/// In place of a function's name: all that the file or the folder holds.
pub const ANY: &str = "";

pub fn is_function(frame: &Frame, (path, name): Function) -> bool {
    frame.kind == FrameKind::Python
        && (name == ANY || *frame.name == *name)
        && library_path(&frame.file).is_some_and(|file| file.starts_with(path))
}

pub fn is_one_of(frame: &Frame, functions: &[Function]) -> bool {
    if frame.kind != FrameKind::Python {
        return false;
    }
    // Names are far quicker to compare than a library's path is to find.
    let mut named = functions.iter().filter(|(_, name)| *name == ANY || *frame.name == **name);
    let Some(first) = named.next() else { return false };
    library_path(&frame.file)
        .is_some_and(|file| [first].into_iter().chain(named).any(|row| file.starts_with(row.0)))
}

pub fn passes_through(stack: &Stack, functions: &[Function]) -> bool {
    stack.frames().any(|frame| is_one_of(frame, functions))
}

/// Innermost first.
pub fn python_frames(stack: &Stack) -> impl Iterator<Item = &Frame> {
    stack.frames().filter(|frame| frame.kind == FrameKind::Python)
}
