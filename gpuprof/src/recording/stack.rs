use std::{
    hash::{BuildHasher, Hash, Hasher},
    sync::{Arc, LazyLock},
};

use rustc_hash::{FxBuildHasher, FxHashSet};

/// Which world a frame belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, prost::Enumeration)]
pub enum FrameKind {
    /// Stands for frames that are missing, and says why.
    Gap = 0,
    Python = 1,
    /// Machine code. `file` is its library, and `name` is empty where unknown.
    Native = 2,
    /// A function of the CUDA driver.
    Cuda = 3,
    /// A request to NVIDIA's kernel driver.
    Ioctl = 4,
    /// A function of the kernel.
    Linux = 5,
    /// Stands for native frames that are missing.
    NativeGap = 6,
}

impl FrameKind {
    /// Whether frames of this kind are hidden among Python's, unless asked for.
    pub fn is_native(self) -> bool {
        matches!(self, Self::Native | Self::Linux | Self::NativeGap)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub kind: FrameKind,
    pub name: Arc<str>,
    pub file: Arc<str>,
    /// Zero where there is none.
    pub line: u32,
}

static EMPTY: LazyLock<Arc<str>> = LazyLock::new(|| "".into());

impl Frame {
    /// Names the gap that stands for CPU time with no sample.
    pub const TOO_BRIEF: &str = "too brief to sample";

    /// A frame that has only a name.
    pub fn named(kind: FrameKind, name: impl Into<Arc<str>>) -> Self {
        Self { kind, name: name.into(), file: EMPTY.clone(), line: 0 }
    }

    /// Machine code. Either part may be unknown.
    pub fn native(function: Option<Arc<str>>, library: Option<Arc<str>>) -> Self {
        let [name, file] = [function, library].map(|text| text.unwrap_or_else(|| EMPTY.clone()));
        Self { kind: FrameKind::Native, name, file, line: 0 }
    }

    pub fn gap(why: &str) -> Self {
        Self::named(FrameKind::Gap, why)
    }

    pub fn native_gap() -> Self {
        Self::named(FrameKind::NativeGap, "native frames missing")
    }
}

/// A call stack. It shares its callers with other stacks, so cloning and hashing are cheap.
#[derive(Clone, Debug, Default)]
pub struct Stack(Option<Arc<Node>>);

#[derive(Debug)]
struct Node {
    caller: Stack,
    frame: Frame,
    hash: u64,
    depth: usize,
    /// The same stack without its native frames, if it has any.
    plain: Option<Stack>,
}

impl Stack {
    /// This stack with one more frame innermost.
    pub fn push(&self, frame: Frame) -> Self {
        let hash = FxBuildHasher.hash_one((self, &frame));
        let plain = match self.plain() {
            plain if frame.kind.is_native() => Some(plain.unwrap_or(self).clone()),
            plain => plain.map(|plain| plain.push(frame.clone())),
        };
        let (caller, depth) = (self.clone(), self.depth() + 1);
        Self(Some(Arc::new(Node { caller, frame, hash, depth, plain })))
    }

    fn plain(&self) -> Option<&Self> {
        self.0.as_ref()?.plain.as_ref()
    }

    /// This stack without its native frames, unless it has no Python frames to show instead.
    pub fn hiding_native(&self) -> &Self {
        self.plain().filter(|plain| plain.to_python_line().depth() > 0).unwrap_or(self)
    }

    pub fn depth(&self) -> usize {
        self.0.as_ref().map_or(0, |node| node.depth)
    }

    /// The innermost frame, and the stack that called it.
    pub fn split(&self) -> Option<(&Frame, &Self)> {
        self.0.as_ref().map(|node| (&node.frame, &node.caller))
    }

    /// The frames, innermost first.
    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        std::iter::successors(self.split(), |(_, caller)| caller.split()).map(|(frame, _)| frame)
    }

    /// This stack without what lies inside its innermost Python frame.
    pub fn to_python_line(&self) -> &Self {
        let mut stack = self;
        while let Some((frame, caller)) = stack.split() {
            if matches!(frame.kind, FrameKind::Python | FrameKind::Gap) {
                break;
            }
            stack = caller;
        }
        stack
    }
}

impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        let (mut left, mut right) = (self, other);
        loop {
            match (&left.0, &right.0) {
                (None, None) => return true,
                (Some(a), Some(b)) if Arc::ptr_eq(a, b) => return true,
                (Some(a), Some(b)) if a.hash == b.hash && a.frame == b.frame => {
                    (left, right) = (&a.caller, &b.caller);
                }
                _ => return false,
            }
        }
    }
}

impl Eq for Stack {}

impl Hash for Stack {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.as_ref().map_or(0, |node| node.hash));
    }
}

/// Makes equal stacks share their memory.
#[derive(Default)]
pub struct Interner(FxHashSet<Stack>);

impl Interner {
    /// As [`Stack::push`].
    pub fn push(&mut self, caller: &Stack, frame: Frame) -> Stack {
        let stack = caller.push(frame);
        if let Some(known) = self.0.get(&stack) {
            return known.clone();
        }
        self.0.insert(stack.clone());
        stack
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}
