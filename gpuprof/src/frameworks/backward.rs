//! PyTorch's backward pass, for recordings and traces alike.
//!
//! For tensors on a GPU the pass runs on autograd's native threads, while its caller sleeps in
//! `backward()`. Nothing that we can see ties the two together, so the autograd threads' stacks are
//! put under the caller's with a frame that marks the link as inferred.

use super::native::is_c_library;
use crate::recording::{Frame, FrameKind, Stack};

/// The prefix of the names of autograd's threads. Older versions do not name them.
pub const AUTOGRAD_THREAD: &str = "pt_autograd";
/// The operator with which `backward()` makes the gradient of a loss, just before the pass.
pub const FIRST_GRADIENT: &str = "aten::ones_like";

/// A thread that one of them starts inherits the name too.
pub fn is_autograd_thread(thread_name: &str) -> bool {
    thread_name.starts_with(AUTOGRAD_THREAD)
}

/// Whether a thread that is not a main one could be an unnamed autograd thread: native code started
/// it, and it is not NCCL's. `stack` must have its native frames.
pub fn may_be_autograd_thread(thread_name: &str, stack: &Stack) -> bool {
    let frames = Vec::from_iter(stack.frames());
    let is_native = match frames.iter().rposition(|frame| frame.kind == FrameKind::Python) {
        None => true,
        // The frames outside all Python frames show who started the thread.
        Some(outermost) => frames[outermost..]
            .iter()
            .any(|frame| frame.kind == FrameKind::Native && !is_c_library(frame)),
    };
    is_native && !thread_name.to_lowercase().contains("nccl")
}

/// Whether a thread with this frame on its stack has asked for a backward pass.
pub fn requests_pass(frame: &Frame) -> bool {
    match frame.kind {
        FrameKind::Python => {
            matches!(&*frame.name, "backward" | "_engine_run_backward")
                || *frame.name == *"grad" && frame.file.contains("autograd")
        }
        FrameKind::Operator => frame.name.to_ascii_lowercase().contains("backward"),
        _ => false,
    }
}

/// Whether this function runs an operator to make the first gradient, just before the pass.
pub fn makes_first_gradient(frame: &Frame) -> bool {
    requests_pass(frame) && frame.file.ends_with("autograd/__init__.py")
}

/// Whether this operator evaluates a node of the autograd graph. Old versions name only the node.
pub fn is_autograd_operator(operator: &str) -> bool {
    operator.starts_with("autograd::engine::")
        || operator.trim_end_matches(|last: char| last.is_ascii_digit()).ends_with("Backward")
        || operator.ends_with("AccumulateGrad")
}

/// The stack that autograd's work goes under, given those of all threads that have asked for a pass.
/// If they differ, the work could be any one's, and there is no answer.
pub fn sole_caller<'a>(callers: impl IntoIterator<Item = &'a Stack>) -> Option<&'a Stack> {
    let mut callers = callers.into_iter();
    let first = callers.next()?;
    callers.all(|other| other == first).then_some(first)
}

/// The frame between the caller's stack and the autograd thread's.
pub fn link_frame() -> Frame {
    Frame::named(FrameKind::Inferred, "backward pass")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn python(name: &str, file: &str) -> Frame {
        Frame { file: file.into(), ..Frame::named(FrameKind::Python, name) }
    }

    fn stack(outermost_first: impl IntoIterator<Item = Frame>) -> Stack {
        outermost_first.into_iter().fold(Stack::default(), |stack, frame| stack.push(frame))
    }

    #[test]
    fn grad_requests_a_pass_only_if_it_is_autograds() {
        assert!(requests_pass(&python("backward", "torch/_tensor.py")));
        assert!(requests_pass(&python("grad", "torch/autograd/__init__.py")));
        assert!(!requests_pass(&python("grad", "jax/_src/api.py")));
        assert!(!requests_pass(&Frame::named(FrameKind::Native, "backward")));
    }

    #[test]
    fn callers_at_different_lines_give_no_answer() {
        let one = stack([python("step", "a.py")]);
        let other = stack([python("step", "b.py")]);
        assert_eq!(sole_caller([&one, &one]), Some(&one));
        assert_eq!(sole_caller([&one, &other]), None);
        assert_eq!(sole_caller([]), None);
    }

    #[test]
    fn an_unnamed_autograd_thread_is_one_that_native_code_started() {
        let native = |library: &str| Frame::native(None, Some(library.into()));
        let hook = || python("hook", "a.py");
        let in_hook = stack([native("/lib/libc.so.6"), native("/lib/libtorch_cpu.so"), hook()]);
        let of_python = stack([native("/lib/libc.so.6"), hook(), native("/lib/libtorch_cpu.so")]);
        assert!(may_be_autograd_thread("python", &in_hook));
        assert!(!may_be_autograd_thread("python", &of_python));
        assert!(!may_be_autograd_thread("pt_NCCL_watchdg", &in_hook));
    }
}
