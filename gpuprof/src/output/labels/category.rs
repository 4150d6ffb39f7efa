//! What kind of thing a frame is, and the tag in brackets that its label starts with.
//!
//! Labels are written and parsed with the same rows, and both flame graphs colour by [`Category`].

use std::fmt;

use super::parse::{is_gpu, python_parts};
use crate::{
    analysis::Node,
    frameworks::has_python_mark,
    recording::{Activity, FrameKind},
};

/// In the order of a legend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Category {
    Python,
    Operator,
    Native,
    Linux,
    Cuda,
    Kernel,
    /// Copies, memsets and allocations.
    Memory,
    Failed,
    Wait,
    /// The root of a GPU's time.
    Gpu,
    Idle,
    /// The GPU that holds some memory.
    Device,
    /// Processes, threads, and remarks such as `[truncated]`.
    Other,
}

/// The `[word]` at the start of a label, and the category that it implies.
#[derive(Clone, Copy)]
pub struct Tag(&'static str, Category);

/// A Python frame has no tag, and a gap is all in brackets.
const FRAME_TAGS: [(FrameKind, Tag); 13] = [
    (FrameKind::Native, Tag("native", Category::Native)),
    (FrameKind::Linux, Tag("linux", Category::Linux)),
    (FrameKind::Cuda, Tag("cuda", Category::Cuda)),
    (FrameKind::Ioctl, Tag("ioctl", Category::Cuda)),
    (FrameKind::Object, Tag("object", Category::Cuda)),
    (FrameKind::Kernel, Tag("kernel", Category::Kernel)),
    (FrameKind::Operator, Tag("op", Category::Operator)),
    (FrameKind::ModelOperator, Tag("op", Category::Operator)),
    (FrameKind::Range, Tag("range", Category::Operator)),
    (FrameKind::Module, Tag("module", Category::Operator)),
    (FrameKind::Collector, Tag("python", Category::Python)),
    (FrameKind::Failure, Tag("failed", Category::Failed)),
    (FrameKind::Inferred, Tag("inferred", Category::Other)),
];

/// Those of nodes that are not frames. The last two are whole labels, from [`Node::Mark`].
const NODE_TAGS: [Tag; 6] = [
    Tag::WAIT,
    Tag::COPY,
    Tag::MEMORY,
    Tag::DEVICE,
    Tag("memset", Category::Memory),
    Tag("idle", Category::Idle),
];

impl Tag {
    pub const WAIT: Self = Self("wait", Category::Wait);
    pub const COPY: Self = Self("copy", Category::Memory);
    pub const MEMORY: Self = Self("memory", Category::Memory);
    pub const DEVICE: Self = Self("gpu", Category::Device);

    pub fn of_frame(kind: FrameKind) -> Option<Self> {
        FRAME_TAGS.iter().find(|row| row.0 == kind).map(|row| row.1)
    }

    fn named(word: &str) -> Option<Self> {
        FRAME_TAGS.iter().map(|row| row.1).chain(NODE_TAGS).find(|tag| tag.0 == word)
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "[{}]", self.0)
    }
}

impl Category {
    pub fn of_node(node: Node<'_>) -> Self {
        Self::of_tag(match node {
            Node::Gpu(..) => return Self::Gpu,
            Node::Frame(frame) if frame.kind == FrameKind::Python => return Self::Python,
            Node::Frame(frame) => Tag::of_frame(frame.kind),
            Node::Process(_) | Node::Thread(..) | Node::Wait(Activity::Unknown) => None,
            Node::Wait(_) => Some(Tag::WAIT),
            Node::Copy(_) => Some(Tag::COPY),
            Node::Memory(_) | Node::Tensors => Some(Tag::MEMORY),
            Node::Holder(_) | Node::CudaIndex(_) => Some(Tag::DEVICE),
            Node::Mark(words) => Tag::named(words),
        })
    }

    /// For a folded file. It takes `is_worker` to tell a merged process or thread from another
    /// tool's native frame, since both are bare names.
    pub fn of_label(label: &str, is_worker: impl Fn(&str) -> bool) -> Self {
        match label.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((word, _)) => Self::of_tag(Tag::named(word)),
            None if is_gpu(label) => Self::Gpu,
            None if is_worker(label) => Self::Other,
            None if has_python_mark(label) => Self::Python,
            None if python_parts(label).is_some() => Self::Python,
            None => Self::Native,
        }
    }

    fn of_tag(tag: Option<Tag>) -> Self {
        tag.map_or(Self::Other, |tag| tag.1)
    }
}
