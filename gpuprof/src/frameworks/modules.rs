//! Finds the calls of PyTorch's modules among Python frames.

use std::sync::Arc;

use super::functions::{Function, is_function};
use crate::{
    recording::{Frame, FrameKind},
    text::file_name,
};

pub const FORWARD: &str = "forward";
const CALL: Function = ("torch/nn/modules/module.py", "_call_impl");

/// Whether this frame calls a module's hooks and its `forward`.
pub fn calls_module(frame: &Frame) -> bool {
    is_function(frame, CALL)
}

/// Takes a stack's frames, innermost first.
#[derive(Default)]
pub struct ModuleFinder {
    /// For the outermost `forward` since the last call of a module. Inner ones are of base classes.
    name: Option<Arc<str>>,
}

impl ModuleFinder {
    /// The frame of the module that `frame` calls, if it does. `class` is that of its function.
    pub fn called_by(&mut self, frame: &Frame, class: Option<&Arc<str>>) -> Option<Frame> {
        if *frame.name == *FORWARD {
            let unknown = || format!("(class unknown, from {})", file_name(&frame.file)).into();
            self.name = Some(class.cloned().unwrap_or_else(unknown));
        }
        self.name.take_if(|_| calls_module(frame)).map(|name| Frame::named(FrameKind::Module, name))
    }
}
