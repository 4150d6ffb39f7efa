//! The kinds of frame, each with its colour.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::Colour;
use crate::output::{folded::Folded, labels};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Family {
    Python,
    Operator,
    Native,
    Linux,
    Cuda,
    Kernel,
    Bytes,
    Failed,
    Waiting,
    Gpu,
    Idle,
    Other,
}

impl Family {
    /// That of the last frame of `stack`. Under a GPU, a line stands for the GPU's time.
    pub fn of(stack: &str, folded: &Folded) -> Self {
        let mut frames = stack.split(';');
        let root = frames.next().unwrap_or_default();
        let last = stack.rsplit(';').next();
        let last = last.unwrap_or_default();
        match Self::of_frame(last, folded) {
            own if !labels::is_gpu(root) => own,
            _ if frames.next() == Some("[idle]") => Self::Idle,
            _ if last == "[not measured]" => Self::Other,
            own @ (Self::Kernel | Self::Bytes) => own,
            _ => Self::Gpu,
        }
    }

    fn of_frame(frame: &str, folded: &Folded) -> Self {
        let python_marks = [".py:", ".py)", ".pyx:", ">:", ">)", " (<", ".ipynb"];
        match frame.split_once(']').map_or("", |(tag, _)| tag) {
            "[python" => Self::Python,
            "[op" => Self::Operator,
            "[native" => Self::Native,
            "[linux" => Self::Linux,
            "[cuda" | "[ioctl" | "[object" => Self::Cuda,
            "[copy" | "[memory" => Self::Bytes,
            "[kernel" => Self::Kernel,
            "[failed" => Self::Failed,
            "[wait" => Self::Waiting,
            tag if tag.starts_with('[') => Self::Other,
            _ if folded.is_worker(frame) => Self::Other,
            _ if python_marks.iter().any(|mark| frame.contains(mark)) => Self::Python,
            _ if labels::python_parts(frame).is_some() => Self::Python,
            _ => Self::Native,
        }
    }

    pub fn legend(self) -> (&'static str, Colour) {
        match self {
            Self::Python => ("Python", [240, 178, 82]),
            Self::Operator => ("operator", [236, 218, 110]),
            Self::Native => ("native", [226, 122, 108]),
            Self::Linux => ("Linux", [190, 150, 130]),
            Self::Cuda => ("CUDA call", [184, 146, 224]),
            Self::Kernel => ("kernel", [222, 160, 214]),
            Self::Bytes => ("memory", [120, 200, 196]),
            Self::Failed => ("failed", [240, 96, 96]),
            Self::Waiting => ("waiting", [122, 176, 230]),
            Self::Gpu => ("GPU busy", [124, 196, 92]),
            Self::Idle => ("GPU idle", [176, 212, 204]),
            Self::Other => ("process, thread", [204, 204, 204]),
        }
    }

    /// The family's colour, a little lighter or darker so that neighbours stand apart.
    pub fn shade(self, frame: &str) -> Colour {
        let lift = (FxBuildHasher.hash_one(frame) % 29) as i8 - 14;
        self.legend().1.map(|channel| channel.saturating_add_signed(lift))
    }
}
