//! Turns the frames of a folded file into gpuprof's labels.

use std::borrow::Cow;

use rustc_hash::FxHashSet;

use crate::{
    import::folded::{FoldedFrame, is_interpreter},
    output::labels::{self, short_path},
    recording::Process,
};

/// How deep in gpuprof's own stacks a process or a thread can be.
const MAX_WORKER_DEPTH: usize = 4;

pub fn stack(frames: &[FoldedFrame<'_>]) -> String {
    Vec::from_iter(frames.iter().map(|&frame| labels::foldable(&label(frame)))).join(";")
}

fn label(frame: FoldedFrame<'_>) -> Cow<'_, str> {
    match frame {
        FoldedFrame::Label(text) | FoldedFrame::Symbol(text) => text.into(),
        FoldedFrame::Process { command, pid } => {
            let command = command.split_whitespace().map(String::from).collect();
            let program = labels::program(&Process { command, ..Process::default() });
            format!("{program} (pid {pid})").into()
        }
        FoldedFrame::Thread { name, tid } => format!("{name} (tid {tid})").into(),
        FoldedFrame::Python { function, file, line: Some(line) } => {
            format!("{function} ({}:{line})", short_path(file)).into()
        }
        FoldedFrame::Python { function, file, line: None } => {
            format!("{function} ({})", short_path(file)).into()
        }
        FoldedFrame::Linux(function) => format!("[linux] {function}").into(),
        FoldedFrame::Library(library) => format!("[native] {library}").into(),
        FoldedFrame::GarbageCollection => "[python] garbage collection".into(),
        FoldedFrame::Unreadable => "[unreadable]".into(),
        FoldedFrame::Blocked => "[wait] blocked".into(),
        FoldedFrame::NoPythonStack => "[no Python stack]".into(),
    }
}

/// The labels of processes and threads, including those without an id to tell them by.
pub fn workers<'a>(stacks: impl Iterator<Item = &'a str>, are_own: bool) -> FxHashSet<String> {
    // gpuprof tags its native frames, so after `--merge` the bare ones are processes and threads.
    let is_worker = |frame: &&str| match are_own {
        true => !frame.starts_with('[') && labels::python_parts(frame).is_none(),
        false => is_interpreter(frame),
    };
    let depth = if are_own { MAX_WORKER_DEPTH } else { 1 };
    let outer = stacks.flat_map(|stack| stack.split(';').take(depth));
    let workers = FxHashSet::from_iter(outer.filter(is_worker));
    workers.into_iter().filter(|frame| !labels::is_gpu(frame)).map(String::from).collect()
}
