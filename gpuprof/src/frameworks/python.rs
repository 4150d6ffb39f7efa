//! Conventions of Python itself, and of the shells and libraries that run on it.

use super::functions::python_frames;
use crate::recording::{Frame, Stack};

/// Functions that say nothing about what a library was asked to do.
const WRAPPERS: [&str; 7] = [
    "__call__",
    "_call_impl",
    "_wrapped_call_impl",
    "decorate_context",
    "inner",
    "wrapped",
    "wrapper",
];
/// `.ipy` is IPython's.
const SOURCE_SUFFIXES: [&str; 3] = [".py", ".pyw", ".ipy"];
/// How the file of a Python frame may end: in Cython and notebooks too, or as `<string>` does.
const FRAME_FILE_SUFFIXES: [&str; 4] = [".py", ".pyx", ".ipynb", ">"];
/// What only a Python frame's label has, in the styles of other tools too.
const LABEL_MARKS: [&str; 7] = [".py:", ".py)", ".pyx:", ">:", ">)", " (<", ".ipynb"];
/// Prefixes of the file names given to code that is typed at a prompt or in a notebook.
const PROMPTS: [&str; 3] = ["<stdin", "<ipython-input", "<python-input"];
/// Modules of `multiprocessing` that it runs with `python -c`.
const HELPERS: [&str; 4] = ["spawn", "forkserver", "resource_tracker", "semaphore_tracker"];

pub fn is_wrapper(frame: &Frame) -> bool {
    WRAPPERS.contains(&&*frame.name)
}

pub fn has_source_suffix(file: &str) -> bool {
    SOURCE_SUFFIXES.iter().any(|suffix| file.ends_with(suffix))
}

/// Whether a frame in this file is Python's, judging by the name alone.
pub fn is_python_frame_file(file: &str) -> bool {
    FRAME_FILE_SUFFIXES.iter().any(|suffix| file.ends_with(suffix))
}

/// Whether a label in a folded file names a Python frame, judging by its look.
pub fn has_python_mark(label: &str) -> bool {
    LABEL_MARKS.iter().any(|mark| label.contains(mark))
}

/// Whether a label, or any label of a folded stack, names a frame that carries out an `import`.
pub fn has_import_machinery(labels: &str) -> bool {
    labels.contains(" (<frozen importlib._bootstrap")
}

pub(super) fn is_typed_at_prompt(file: &str) -> bool {
    PROMPTS.iter().any(|prefix| file.starts_with(prefix))
}

pub(super) fn is_importlib(file: &str) -> bool {
    file.starts_with("<frozen importlib")
}

/// The file that the innermost `import` on this stack is running, or importlib's own if that is
/// still searching.
pub fn file_being_imported(stack: &Stack) -> Option<&str> {
    let mut inner = None;
    python_frames(stack).find_map(|frame| {
        let callee = inner.replace(frame).unwrap_or(frame);
        is_importlib(&frame.file).then_some(&*callee.file)
    })
}

/// The module that `code` runs, if multiprocessing starts a helper by giving that to `python -c`.
pub fn multiprocessing_helper(code: &str) -> Option<&str> {
    let module = code.split_whitespace().skip_while(|&word| word != "from").nth(1)?;
    HELPERS.contains(&module.strip_prefix("multiprocessing.")?).then_some(module)
}
