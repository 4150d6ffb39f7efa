//! What a stack shows of a training step: its phase, and work that only some steps do.

use super::{
    backward,
    functions::{ANY, Function, is_one_of, passes_through},
    model::MODULE,
    modules::{FORWARD, calls_module},
    python_frames,
    pytorch::is_loading,
};
use crate::recording::{Frame, FrameKind, Stack};

const DATA: [Function; 1] = [("accelerate/data_loader.py", ANY)];
const OPTIMIZER: [Function; 4] = [
    ("torch/optim/", ANY),
    ("torch/amp/grad_scaler.py", ANY),
    ("torch/cuda/amp/grad_scaler.py", ANY),
    ("torch/nn/utils/clip_grad.py", ANY),
];
const LAYERS: [Function; 2] = [("torch/nn/functional.py", ANY), ("torch/nn/modules/", FORWARD)];
const LAST_LAYERS: [Function; 3] = [
    ("torch/nn/modules/linear.py", ANY),
    ("torch/nn/modules/conv.py", ANY),
    ("torch/nn/modules/normalization.py", ANY),
];
/// What these call outside PyTorch is the job's closure.
const UPDATES: [Function; 1] = [("torch/optim/", "step")];
const PYTORCH: [Function; 1] = [("torch/", ANY)];
/// Lightning's name for the forward pass.
const TRAINING_STEP: &str = "training_step";
/// The usual name of what the optimizer calls back, for the forward and backward passes.
const CLOSURE: &str = "closure";

const CHECKPOINTING: [Function; 7] = [
    ("torch/serialization.py", "save"),
    ("torch/distributed/checkpoint/", ANY),
    ("safetensors/", "save_file"),
    ("transformers/", "save_pretrained"),
    ("transformers/trainer.py", "_save_checkpoint"),
    ("", "save_checkpoint"),
    ("accelerate/", "save_state"),
];
const COMPILING: [Function; 4] = [
    ("torch/_dynamo/convert_frame.py", ANY),
    ("torch/_inductor/compile_fx.py", "compile_fx"),
    ("torch/_inductor/runtime/triton_heuristics.py", "autotune_to_one_config"),
    ("triton/compiler/compiler.py", "compile"),
];

/// A part of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Data,
    Forward,
    Backward,
    Optimizer,
    Communication,
    Other,
}

impl Phase {
    pub const ALL: [Self; 6] = [
        Self::Data,
        Self::Forward,
        Self::Backward,
        Self::Optimizer,
        Self::Communication,
        Self::Other,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Forward => "forward",
            Self::Backward => "backward",
            Self::Optimizer => "optimizer",
            Self::Communication => "communication",
            Self::Other => "other",
        }
    }

    /// Never communication, which a stack alone does not always show.
    pub fn of(stack: &Stack) -> Self {
        let stack = stack.hiding_native();
        // A dataset may call modules, and so may a backward pass.
        if is_loading(stack) || passes_through(stack, &DATA) {
            return Self::Data;
        } else if stack.frames().any(backward::requests_pass) {
            return Self::Backward;
        }
        let only_operators = || {
            let mut kinds = stack.frames().map(|frame| frame.kind);
            let has_python = stack.frames().any(|frame| frame.kind == FrameKind::Python);
            (!has_python && kinds.any(|kind| kind == FrameKind::Operator)).then_some(Self::Forward)
        };
        let mut calls = std::iter::successors(stack.split(), |(_, caller)| caller.split());
        let innermost = calls.find_map(|(frame, caller)| Self::of_frame(frame, caller));
        innermost.or_else(only_operators).unwrap_or(Self::Other)
    }

    fn of_frame(frame: &Frame, caller: &Stack) -> Option<Self> {
        let is_operator =
            |start| frame.kind == FrameKind::Operator && frame.name.starts_with(start);
        if is_one_of(frame, &OPTIMIZER) || is_operator("Optimizer.") {
            Some(Self::Optimizer)
        } else if runs_model(frame) || *frame.name == *TRAINING_STEP {
            Some(Self::Forward)
        } else {
            let is_called_back = frame.kind == FrameKind::Python
                && !is_one_of(frame, &PYTORCH)
                && !frame.file.starts_with('<')
                && python_frames(caller).next().is_some_and(|caller| is_one_of(caller, &UPDATES));
            (is_called_back || *frame.name == *CLOSURE).then_some(Self::Other)
        }
    }
}

/// Whether this is the call of a module or of a layer.
pub fn runs_model(frame: &Frame) -> bool {
    calls_module(frame)
        || is_layer(frame)
        || frame.kind == FrameKind::Operator && frame.name.starts_with(MODULE)
}

/// Whether this is one of PyTorch's own layers.
pub fn is_layer(frame: &Frame) -> bool {
    is_one_of(frame, &LAYERS)
}

/// Whether a model often ends in this layer.
pub fn is_usual_last_layer(frame: &Frame) -> bool {
    is_one_of(frame, &LAST_LAYERS)
}

pub fn is_checkpointing(stack: &Stack) -> bool {
    passes_through(stack, &CHECKPOINTING)
}

pub fn is_compiling(stack: &Stack) -> bool {
    passes_through(stack, &COMPILING)
}
