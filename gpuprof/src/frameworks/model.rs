//! Which frames stand for a model's ranges, modules and operators, and which are PyTorch's plumbing.

use super::{
    backward::is_autograd_operator,
    functions::{ANY, Function, is_one_of},
    operators::operator_or_node,
    ownership::Ownership,
    python::is_wrapper,
};
use crate::recording::{Frame, FrameKind};

/// Stands for the file of a trace's operator that is an annotation. It is Kineto's word.
pub const ANNOTATION: &str = "user_annotation";
/// How a trace's names start for a module's call, and for a node with the engine's work around it.
pub(super) const MODULE: &str = "nn.Module: ";
const NODE: &str = "autograd::engine::evaluate_function: ";
const PLUMBING: [Function; 4] =
    [("torch/", ANY), ("<built-in>", ANY), ("contextlib.py", ANY), ("<frozen contextlib>", ANY)];

/// The range, module or operator that a native frame, or a trace's operator, stands for.
pub fn frame_for(frame: &Frame) -> Option<Frame> {
    let name = &frame.name;
    Some(match frame.kind {
        FrameKind::Native => Frame::named(FrameKind::ModelOperator, operator_or_node(name)?),
        FrameKind::Operator => match (name.strip_prefix(MODULE), name.strip_prefix(NODE)) {
            _ if *frame.file == *ANNOTATION => Frame::named(FrameKind::Range, name.clone()),
            (Some(class), _) => Frame::named(FrameKind::Module, class),
            (_, Some(node)) => Frame::named(FrameKind::ModelOperator, node),
            _ => Frame::named(FrameKind::ModelOperator, name.clone()),
        },
        _ => return None,
    })
}

/// Whether `--model` leaves it out. A trace's operators are shown by what [`frame_for`] gives.
pub fn is_plumbing(frame: &Frame, ownership: &Ownership) -> bool {
    match frame.kind {
        FrameKind::Python => {
            (is_wrapper(frame) || is_one_of(frame, &PLUMBING)) && !ownership.is_own(frame)
        }
        kind => kind.is_native() || kind == FrameKind::Operator,
    }
}

/// For traces from before annotations had a category of their own. An operator has a scope there.
pub fn looks_like_annotation(name: &str) -> bool {
    !name.contains("::") && !name.starts_with("detach") && !is_autograd_operator(name)
}
