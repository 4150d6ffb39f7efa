//! Reads the arguments and variables of Python frames with py-spy, for `dump --locals`.
//!
//! The job is not stopped, so py-spy walks the stacks later than gpuprof did. A frame gets locals
//! only if both walks agree on its thread, and on it and all its callers.

mod masking;
mod spy;

use std::{
    collections::BTreeMap,
    thread::available_parallelism,
    time::{Duration, Instant},
};

pub use spy::Variable;
use spy::{Reader, SpiedFrame};

use super::versions::VERSIONS;
use crate::{
    native::{RemoteMemory, Task},
    recording::{FrameKind, Process, Stack, Thread},
    text::{short_list, short_ranges},
};

/// Processes are read in batches, one for each CPU up to this many, under one deadline.
const MAX_BATCH_SIZE: usize = 16;
const BATCH_TIMEOUT: Duration = Duration::from_secs(5);

/// A thread, and where gpuprof found it.
pub struct ThreadStack<'a> {
    pub process: &'a Process,
    pub thread: &'a Thread,
    pub stack: &'a Stack,
}

/// The locals of each Python frame of a stack, innermost first. `None` where they are unknown.
pub type StackLocals = Vec<Option<Vec<Variable>>>;

#[derive(Default)]
pub struct Locals {
    /// By [`Thread::key`].
    pub by_thread: BTreeMap<u32, StackLocals>,
    /// Which locals are missing, and why.
    pub notes: Vec<String>,
}

pub fn read_locals(stacks: &[ThreadStack<'_>]) -> Locals {
    let mut by_pid = BTreeMap::<_, Vec<_>>::new();
    for stack in stacks.iter().filter(|stack| !stack.process.python.is_empty()) {
        by_pid.entry(stack.process.pid).or_default().push(stack);
    }
    let mut locals = Locals::default();
    let mut pids_by_failure = BTreeMap::<_, Vec<_>>::new();
    let mut incomplete_tids = Vec::new();
    let batch_size = available_parallelism().map_or(1, usize::from).min(MAX_BATCH_SIZE);
    for batch in Vec::from_iter(by_pid).chunks(batch_size) {
        let deadline = Instant::now() + BATCH_TIMEOUT;
        let readers = Vec::from_iter(batch.iter().map(|(_, stacks)| start_reader(stacks[0])));
        for ((pid, stacks), reader) in batch.iter().zip(readers) {
            let mut spied = match reader.and_then(|reader| reader.finish(deadline)) {
                Ok(spied) => spied,
                Err(why) => {
                    pids_by_failure.entry(why).or_default().push(*pid);
                    continue;
                }
            };
            for &&ThreadStack { thread, stack, .. } in stacks {
                // py-spy has no thread ids before Python 3.11, and from then on a container's own.
                let task = Task { pid: *pid, tid: thread.tid };
                let ident = task.pointer(&RemoteMemory::new(thread.tid));
                let frames = ident.and_then(|ident| spied.remove(&ident)).unwrap_or_default();
                let matched = match_frames(stack, frames);
                incomplete_tids.extend(matched.contains(&None).then_some(thread.tid));
                locals.by_thread.insert(thread.key, matched);
            }
        }
    }
    for (why, pids) in pids_by_failure {
        locals.notes.push(format!("no locals for pid {}: {why}", short_ranges(pids)));
    }
    if !incomplete_tids.is_empty() {
        locals.notes.push(format!(
            "some frames of tid {} have no locals: they changed while being read, or py-spy does \
             not see them",
            short_list(incomplete_tids)
        ));
    }
    locals
}

fn start_reader(stack: &ThreadStack<'_>) -> Result<Reader, String> {
    let version = &stack.process.python;
    if version.ends_with('t') {
        return Err(format!("py-spy, which reads them, lacks free-threaded Python ({version})"));
    }
    if !VERSIONS.iter().any(|known| known.name == version) {
        return Err(format!("they cannot be read on Python {version}"));
    }
    Reader::start(stack.thread.tid)
}

/// `spied` is outermost first.
fn match_frames(stack: &Stack, spied: Vec<SpiedFrame>) -> StackLocals {
    // Frames outside an inferred one are another thread's.
    let own = stack.frames().take_while(|frame| frame.kind != FrameKind::Inferred);
    // A gap matches nothing. Beyond it, recursion could pair frames of different depths.
    let own = Vec::from_iter(
        own.filter(|frame| matches!(frame.kind, FrameKind::Python | FrameKind::Gap)),
    );
    let pairs = own.iter().rev().zip(spied);
    let agreed = pairs.take_while(|(ours, theirs)| theirs.is_at(ours));
    let outermost_first = Vec::from_iter(
        agreed.map(|(_, theirs)| Some(theirs.variables.into_iter().map(masking::mask).collect())),
    );

    let own_python = own.iter().filter(|frame| frame.kind == FrameKind::Python).count();
    let mut locals = vec![None; own_python - outermost_first.len()];
    locals.extend(outermost_first.into_iter().rev());
    locals.resize(stack.frames().filter(|frame| frame.kind == FrameKind::Python).count(), None);
    locals
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::Frame;

    fn python(function: &str, line: u32) -> Frame {
        Frame { file: "a.py".into(), line, ..Frame::named(FrameKind::Python, function) }
    }

    /// The depth at which py-spy saw each frame that gets locals, innermost first.
    fn depths(ours: &[Frame], theirs: &[(&str, u32)]) -> Vec<Option<usize>> {
        let stack = ours.iter().fold(Stack::default(), |stack, frame| stack.push(frame.clone()));
        let spied = theirs.iter().enumerate().map(|(depth, &(function, line))| SpiedFrame {
            qualified_name: function.into(),
            file: "a.py".into(),
            line,
            variables: vec![Variable {
                name: "depth".into(),
                value: depth.to_string(),
                is_argument: true,
            }],
        });
        let locals = match_frames(&stack, spied.collect()).into_iter();
        locals.map(|variables| variables?[0].value.parse().ok()).collect()
    }

    #[test]
    fn frames_match_from_the_outside_until_the_first_difference() {
        let ours = [python("main", 1), Frame::native_gap(), python("step", 5), python("wait", 9)];
        let theirs = [("main", 1), ("Trainer.step", 5), ("wait", 9), ("deeper", 3)];
        assert_eq!(depths(&ours, &theirs), [Some(2), Some(1), Some(0)]);
        assert_eq!(depths(&ours, &[("main", 1), ("step", 6), ("wait", 9)]), [None, None, Some(0)]);
        assert_eq!(depths(&ours, &[("main", 1), ("misstep", 5)]), [None, None, Some(0)]);
        assert_eq!(depths(&ours, &[]), [None; 3]);
    }

    #[test]
    fn a_recursion_whose_outer_frames_are_missing_gets_no_locals() {
        let ours = [Frame::gap("truncated"), python("descend", 2), python("descend", 2)];
        assert_eq!(depths(&ours, &[("descend", 2); 5]), [None; 2]);
    }

    #[test]
    fn frames_of_another_thread_get_no_locals() {
        let mark = Frame::named(FrameKind::Inferred, "backward pass");
        let ours = [python("hook", 4), mark, python("hook", 4)];
        assert_eq!(depths(&ours, &[("hook", 4)]), [Some(0), None]);
    }
}
