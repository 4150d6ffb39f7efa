//! Call stacks and their frames.

use std::{
    hash::{BuildHasher, Hash, Hasher},
    sync::{Arc, LazyLock, OnceLock},
};

use rustc_hash::{FxBuildHasher, FxHashSet};

/// What sort of code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, prost::Enumeration)]
pub enum FrameKind {
    /// Stands for frames that are missing, and says why.
    Gap = 0,
    /// A Python function.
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
    /// A GPU kernel. `file` is its full name. If `name` is empty, it is the launching library,
    /// and then ` for ` and PyTorch's operator if that is known.
    Kernel = 7,
    /// The frames outside it are those of another thread, which this one is inferred to work for.
    Inferred = 8,
    /// What an ioctl made, or asked about.
    Object = 9,
    /// The error that a call ended in.
    Failure = 10,
    /// An operator or an annotation of PyTorch's, from a trace. Only an annotation has a `file`.
    Operator = 11,
    /// Python's garbage collector.
    Collector = 12,
    /// An open range of `record_function` or NVTX. It follows the frame that opened it.
    Range = 13,
    /// A call of one of PyTorch's modules, named by its class. Its `forward` follows.
    Module = 14,
    /// An operator, or a node of the autograd graph. Readers tell it by other frames; no file has it.
    ModelOperator = 15,
}

impl FrameKind {
    /// Whether it is machine code, or stands for that.
    pub fn is_native(self) -> bool {
        matches!(self, Self::Native | Self::Linux | Self::NativeGap)
    }

    /// Whether it is one of the terms that `--model` shows.
    pub fn is_of_model(self) -> bool {
        matches!(self, Self::Range | Self::Module | Self::ModelOperator)
    }

    /// Whether frames of this kind are hidden among Python's, unless asked for.
    pub fn is_hidden(self) -> bool {
        self.is_native() || self.is_of_model()
    }

    fn is_line(self) -> bool {
        matches!(self, Self::Python | Self::Operator | Self::Gap | Self::Inferred)
    }
}

/// One frame of a [`Stack`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// What sort of code it is.
    pub kind: FrameKind,
    /// The function's name.
    pub name: Arc<str>,
    /// Its source file or library. It may be empty.
    pub file: Arc<str>,
    /// Zero where there is none.
    pub line: u32,
    /// How many of `file`'s folders lie inside the job's project, and so are shown with its name.
    pub folders: u8,
}

static EMPTY: LazyLock<Arc<str>> = LazyLock::new(|| "".into());

impl Frame {
    /// Names the gap that stands for CPU time with no sample.
    pub const TOO_BRIEF: &str = "too brief to sample";

    /// A frame that has only a name.
    pub fn named(kind: FrameKind, name: impl Into<Arc<str>>) -> Self {
        Self { kind, name: name.into(), file: EMPTY.clone(), line: 0, folders: 0 }
    }

    /// Machine code. Either part may be unknown.
    pub fn native(function: Option<Arc<str>>, library: Option<Arc<str>>) -> Self {
        let [name, file] = [function, library].map(|text| text.unwrap_or_else(|| EMPTY.clone()));
        Self { kind: FrameKind::Native, name, file, line: 0, folders: 0 }
    }

    /// A frame that stands for missing ones, and says why they are missing.
    pub fn gap(why: &str) -> Self {
        Self::named(FrameKind::Gap, why)
    }

    pub(crate) fn native_gap() -> Self {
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
    /// The same stack without its hidden frames, if it has any.
    without_native: Option<Stack>,
    /// [`Stack::to_python_line`] of its caller, unless this frame is such a line itself.
    line: Stack,
    collectives: Option<Collectives>,
    /// What [`Stack::rewritten`] gives, or `None` if that is this very stack.
    rewritten: OnceLock<Option<Stack>>,
}

/// A native library through which ranks wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Collectives {
    /// PyTorch's `c10d`, or Gloo.
    Torch,
    /// Any MPI library.
    Mpi,
}

impl Collectives {
    fn of(frame: &Frame) -> Option<Self> {
        let is_torch = frame.name.starts_with("c10d::") || frame.name.starts_with("gloo::");
        let is_mpi =
            frame.file.rsplit('/').next().is_some_and(|name| name.starts_with("libmpi.so"));
        is_mpi.then_some(Self::Mpi).or(is_torch.then_some(Self::Torch))
    }
}

impl Stack {
    /// This stack with one more frame innermost.
    pub fn push(&self, frame: Frame) -> Self {
        let without_native = match self.without_native() {
            stack if frame.kind.is_hidden() => Some(stack.unwrap_or(self).clone()),
            stack => stack.map(|stack| stack.push(frame.clone())),
        };
        self.push_node(frame, without_native)
    }

    fn push_node(&self, frame: Frame, without_native: Option<Self>) -> Self {
        let hash = FxBuildHasher.hash_one((self, &frame));
        let caller = self.clone();
        let depth = self.depth() + 1;
        let line =
            if frame.kind.is_line() { Self::default() } else { self.to_python_line().clone() };
        let collectives = match frame.kind {
            FrameKind::Python => None,
            FrameKind::Native => self.collectives().max(Collectives::of(&frame)),
            _ => self.collectives(),
        };
        let rewritten = OnceLock::new();
        let node =
            Node { caller, frame, hash, depth, without_native, line, collectives, rewritten };
        Self(Some(Arc::new(node)))
    }

    /// Its innermost frame under `outer`, which may differ from its caller only in hidden frames.
    /// This shares more memory than [`Self::push`].
    pub(crate) fn moved_under(&self, outer: &Self) -> Self {
        let Some((frame, caller)) = self.split() else { return outer.clone() };
        let plain = self.without_native().unwrap_or(self);
        match outer.without_native() {
            _ if outer == caller => self.clone(),
            None if !frame.kind.is_hidden() => plain.clone(),
            _ => outer.push_node(frame.clone(), Some(plain.clone())),
        }
    }

    /// This stack with only the frames that are wanted.
    pub(crate) fn keeping(&self, is_wanted: impl Fn(&Frame) -> bool) -> Self {
        let kept = Vec::from_iter(self.frames().filter(|frame| is_wanted(frame)));
        if kept.len() == self.depth() {
            return self.clone();
        }
        kept.into_iter().rfold(Self::default(), |outer, frame| outer.push(frame.clone()))
    }

    /// Rewrites it from the outside in. `step` gets the rewritten caller, the next frame, and the
    /// stack that ends in that frame. Each frame remembers the result, so there can be only one `step`.
    pub(crate) fn rewritten(&self, step: impl Fn(&Self, &Frame, &Self) -> Self) -> &Self {
        let mut unknown = Vec::new();
        let mut outer = self;
        let mut rewritten = loop {
            let Some(node) = &outer.0 else { break outer };
            if let Some(known) = node.rewritten.get() {
                break known.as_ref().unwrap_or(outer);
            }
            unknown.push((outer, node));
            outer = &node.caller;
        };
        for (whole, node) in unknown.into_iter().rev() {
            let other = || Some(step(rewritten, &node.frame, whole)).filter(|other| other != whole);
            rewritten = node.rewritten.get_or_init(other).as_ref().unwrap_or(whole);
        }
        rewritten
    }

    /// The library of collectives that its innermost Python frame has called, however deeply.
    /// Each node stores that, since it is asked for every sample and wait.
    pub(crate) fn collectives(&self) -> Option<Collectives> {
        self.0.as_ref()?.collectives
    }

    fn without_native(&self) -> Option<&Self> {
        self.0.as_ref()?.without_native.as_ref()
    }

    /// This stack without its [hidden](FrameKind::is_hidden) frames, unless it has no Python frames
    /// to show instead.
    pub fn hiding_native(&self) -> &Self {
        self.without_native().filter(|stack| stack.to_python_line().0.is_some()).unwrap_or(self)
    }

    /// Prefetches its innermost frame.
    pub(super) fn prefetch(&self) {
        if let Some(node) = &self.0 {
            // Its reference counts lie just before it.
            prefetch(Arc::as_ptr(node).cast::<[usize; 2]>().wrapping_sub(1));
            prefetch(Arc::as_ptr(node));
        }
    }

    /// Prefetches the stacks that are derived from it. Call some time after [`Self::prefetch`].
    pub(super) fn prefetch_parts(&self) {
        self.without_native().into_iter().for_each(Self::prefetch);
        self.to_python_line().prefetch();
    }

    /// The number of its frames.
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

    /// Its outermost `depth` frames.
    fn outermost(&self, depth: usize) -> &Self {
        let mut stack = self;
        while let Some(node) = stack.0.as_ref().filter(|node| node.depth > depth) {
            stack = &node.caller;
        }
        stack
    }

    /// The outer frames that both have. A function that they are in at different lines comes last,
    /// with no line.
    pub fn common_with(&self, other: &Self) -> Self {
        let mut left = self.outermost(other.depth());
        let mut right = other.outermost(self.depth());
        while left != right
            && let Some(((ours, our_caller), (theirs, their_caller))) =
                left.split().zip(right.split())
        {
            let is_one_function = our_caller == their_caller
                && (ours.kind, &ours.name, &ours.file) == (theirs.kind, &theirs.name, &theirs.file);
            match (is_one_function, ours.line, theirs.line) {
                (false, ..) => (left, right) = (our_caller, their_caller),
                (true, 0, _) => break,
                (true, _, 0) => return right.clone(),
                (true, ..) => return our_caller.push(Frame { line: 0, ..ours.clone() }),
            }
        }
        left.clone()
    }

    /// The innermost frame of this kind, if it lies inside all Python frames.
    pub fn inner(&self, kind: FrameKind) -> Option<&Frame> {
        let mut inner = self.frames().take_while(|frame| frame.kind != FrameKind::Python);
        inner.find(|frame| frame.kind == kind)
    }

    /// This stack without what lies inside its innermost Python frame or operator.
    pub fn to_python_line(&self) -> &Self {
        self.0.as_ref().filter(|node| !node.frame.kind.is_line()).map_or(self, |node| &node.line)
    }

    /// [`Self::to_python_line`], and the model's frames inside that.
    pub(crate) fn to_model_line(&self) -> &Self {
        let mut stack = self;
        while let Some((frame, caller)) = stack.split()
            && !frame.kind.is_line()
            && !frame.kind.is_of_model()
        {
            stack = caller;
        }
        stack
    }

    /// [`Self::to_python_line`] without hidden frames, which must not tell two lines apart.
    pub(crate) fn to_plain_line(&self) -> &Self {
        self.hiding_native().to_python_line()
    }
}

/// Starts to bring a value into the cache.
pub fn prefetch<T>(value: *const T) {
    const CACHE_LINE: usize = 64;
    let last = size_of::<T>().saturating_sub(1);
    for offset in (0..last).step_by(CACHE_LINE).chain([last]) {
        let address = value.cast::<i8>().wrapping_add(offset);
        // SAFETY: it is only a hint, which every processor takes and no address can make fail.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address);
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack));
        }
    }
}

impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        let mut left = self;
        let mut right = other;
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
