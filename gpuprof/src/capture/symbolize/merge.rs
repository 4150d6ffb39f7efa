//! Puts native frames in their places among Python's.

use super::{
    sample::{FullStack, PythonStack},
    stacks::Stacks,
};
use crate::{
    capture::processes::Process,
    cuda,
    native::{NativeFrame, NativeStack, code::PUSHED_BY_CALL},
    recording::{Frame, FrameKind, LossCause, Stack},
    text,
};

const EVAL_FUNCTION: &str = "_PyEval_EvalFrameDefault";

/// `kernel` names the kernel's frames, innermost first.
pub fn merge<'a>(
    stacks: &mut Stacks,
    process: &Process,
    python: &PythonStack,
    native: &NativeStack,
    kernel: impl Iterator<Item = &'a str>,
) -> FullStack {
    // With no Python frames to stand for them, the interpreter's own are all there is to see.
    let interpreter = process.runtime.as_ref().filter(|_| !python.groups.is_empty());
    let is_interpreter = |frame: &NativeFrame| {
        frame
            .module
            .as_ref()
            .zip(interpreter)
            .is_some_and(|(module, runtime)| module.id == runtime.file)
    };
    let is_eval = |frame: &NativeFrame| {
        is_interpreter(frame) && frame.function().as_deref() == Some(EVAL_FUNCTION)
    };

    let mut frames = Vec::from_iter(kernel.map(|name| Frame::named(FrameKind::Linux, name)));
    let mut remaining = native.frames.as_slice();
    let mut gap = (!native.is_whole).then(Frame::native_gap);
    let mut take = |count: usize, remaining: &mut &[NativeFrame], frames: &mut Vec<Frame>| {
        let taken = remaining.split_off(..count.min(remaining.len())).unwrap_or_default();
        taken
            .iter()
            .filter(|frame| !is_interpreter(frame))
            .for_each(|frame| push_native(frames, frame));
        frames.extend(gap.take_if(|_| remaining.is_empty()));
    };

    // A call of the eval function that is just starting or ending has no Python frame.
    let evals = || native.frames.iter().enumerate().filter(|(_, frame)| is_eval(frame));
    if native.is_whole
        && interpreter.is_some_and(|runtime| runtime.version.has_c_frame_each())
        && evals().count() == python.groups.len() + 1
    {
        take(evals().next().map_or(0, |(index, _)| index + 1), &mut remaining, &mut frames);
    }

    let mut python_frames = python.with_modules.frames().cloned();
    for group in python.groups.iter() {
        let runner = remaining.iter().position(|frame| match group.entry {
            Some(entry) => frame.stack.end > entry,
            None => is_eval(frame),
        });
        take(runner.map_or(usize::MAX, |index| index + 1), &mut remaining, &mut frames);
        frames.extend(python_frames.by_ref().take(group.frames));
    }
    // The frames outside a gap in the Python stack have no known place.
    let root = python_frames.next();
    if root.is_none() || python.groups.is_empty() {
        take(usize::MAX, &mut remaining, &mut frames);
    }
    frames.extend(root);

    let damage = match native.frames.len() {
        0 => Some(LossCause::NativeNotCopied),
        _ => (!native.is_whole).then_some(LossCause::NativeCutShort),
    };
    let in_driver = frames.iter().any(is_driver);
    let entry = native.frames.iter().filter(|_| in_driver).rfind(|frame| {
        frame.module.as_ref().is_some_and(|module| cuda::is_driver(text::file_name(&module.path)))
    });
    let driver_entry = entry.map(|frame| frame.stack.end.wrapping_sub(PUSHED_BY_CALL));
    FullStack { stack: stacks.intern(frames), damage, in_driver, driver_entry, kernel: None }
}

fn is_driver(frame: &Frame) -> bool {
    frame.kind == FrameKind::Native && cuda::is_driver(text::file_name(&frame.file))
}

/// The stack of a call of the function `name`, given one that was taken in that call.
pub fn call_stack(stack: &Stack, name: &str) -> Stack {
    outside_driver(stack).push(Frame::named(FrameKind::Cuda, name))
}

/// The part of a stack that called into libcuda.
fn outside_driver(stack: &Stack) -> &Stack {
    let steps = std::iter::successors(stack.split(), |(_, caller)| caller.split());
    let native = steps.take_while(|(frame, _)| frame.kind.is_native());
    native.filter(|(frame, _)| is_driver(frame)).last().map_or(stack, |(_, caller)| caller)
}

/// A run of frames with no names, in one library, says no more than one of them.
fn push_native(frames: &mut Vec<Frame>, native: &NativeFrame) {
    let frame =
        Frame::native(native.function(), native.module.as_ref().map(|module| module.path.clone()));
    if !frame.name.is_empty() || frames.last() != Some(&frame) {
        frames.push(frame);
    }
    if native.caller_is_inferred {
        frames.push(Frame::named(FrameKind::NativeGap, "caller inferred"));
    }
}
