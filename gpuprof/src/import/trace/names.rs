//! Turns events' names into frames, and interns them.

use std::{borrow::Cow, ops::Index, rc::Rc};

use rustc_hash::FxHashMap;

use crate::{
    cuda,
    frameworks::model,
    recording::{Frame, FrameKind},
    text,
};

/// Spans nested deeper than this count as their caller.
pub const MAX_DEPTH: usize = 512;
/// The memory for each kind of name. Real traces use under a hundredth of it.
const MAX_TABLE_BYTES: usize = 16 << 20;
/// Each stack that holds a name spells it out.
const MAX_NAME_BYTES: usize = 32 << 10;
/// Roughly what an entry costs beyond its text.
const ENTRY_OVERHEAD: usize = 160;
pub const TOO_MANY: &str = "too many names";
/// Stands for the file of a function that is written in C.
const BUILT_IN: &str = "<built-in>";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Python,
    Operator,
    Call,
    /// A kernel's name, or what a copy or a memset is called.
    Gpu,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name(u32);

/// An old trace's `Call stack`, or none.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct CallStack(pub u32);

#[derive(Default)]
pub struct Names {
    frames: Vec<Frame>,
    by_kind: [Table<Box<[u8]>, Name>; 4],
    call_stacks: Vec<Rc<[Name]>>,
    by_frames: Table<Rc<[Name]>, CallStack>,
    /// How many events did not get their own name or stack.
    pub overflows: u64,
}

struct Table<K, V> {
    known: FxHashMap<K, V>,
    bytes: usize,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { known: FxHashMap::default(), bytes: 0 }
    }
}

impl Names {
    pub fn add(&mut self, kind: Kind, name: &[u8]) -> Name {
        let table = &mut self.by_kind[kind as usize];
        let mut name = without_address(&name[..name.len().min(MAX_NAME_BYTES + 1)]);
        if table.bytes > MAX_TABLE_BYTES && !table.known.contains_key(&*name) {
            name = TOO_MANY.as_bytes().into();
            self.overflows += 1;
        }
        if let Some(&known) = table.known.get(&*name) {
            return known;
        }
        let new = Name(self.frames.len() as u32);
        self.frames.push(frame(kind, &text::cut(text::from_bytes(&name), MAX_NAME_BYTES)));
        table.bytes += 2 * name.len() + ENTRY_OVERHEAD;
        table.known.insert(name.into(), new);
        new
    }

    /// An operator or an annotation. A name's first event decides which it is.
    pub fn add_operator(&mut self, category: &[u8], name: &[u8]) -> Name {
        let known = self.frames.len();
        let name = self.add(Kind::Operator, name);
        if let Some(new) = self.frames.get_mut(known).filter(|new| new.kind == FrameKind::Operator)
            && is_annotation(category, &new.name)
        {
            new.file = model::ANNOTATION.into();
        }
        name
    }

    /// `text` has its innermost frame first.
    pub fn add_call_stack(&mut self, text: &[u8]) -> CallStack {
        let frames = text.rsplit(|&byte| byte == b';').filter(|frame| !frame.is_empty());
        let mut frames = Vec::from_iter(
            frames.take(MAX_DEPTH).map(|frame| self.add(Kind::Python, frame.trim_ascii())),
        );
        // An annotation starts inside `__enter__`, but outlasts it.
        frames.pop_if(|last| {
            &*self[*last].name == "__enter__" && self[*last].file.ends_with("autograd/profiler.py")
        });
        if frames.is_empty() {
            return CallStack::default();
        } else if let Some(&known) = self.by_frames.known.get(&*frames) {
            return known;
        } else if self.by_frames.bytes > MAX_TABLE_BYTES {
            self.overflows += 1;
            return CallStack::default();
        }
        self.by_frames.bytes += size_of_val(&*frames) + ENTRY_OVERHEAD;
        let frames = Rc::<[Name]>::from(frames);
        self.call_stacks.push(frames.clone());
        let new = CallStack(self.call_stacks.len() as u32);
        self.by_frames.known.insert(frames, new);
        new
    }

    /// Outermost first.
    pub fn frames_of(&self, stack: CallStack) -> &[Name] {
        stack.0.checked_sub(1).map_or(&[], |index| &self.call_stacks[index as usize])
    }
}

impl Index<Name> for Names {
    type Output = Frame;

    fn index(&self, name: Name) -> &Frame {
        &self.frames[name.0 as usize]
    }
}

/// `<a object at 0x7f00>` without the address, which would make each object a different frame.
fn without_address(name: &[u8]) -> Cow<'_, [u8]> {
    const MARK: &[u8] = b" at 0x";
    let Some(inner) = name.strip_suffix(b">") else { return name.into() };
    let digits = inner.iter().rev().take_while(|byte| byte.is_ascii_hexdigit()).count();
    match inner[..inner.len() - digits].strip_suffix(MARK) {
        Some(before) => [before, b">"].concat().into(),
        None => name.into(),
    }
}

fn is_annotation(category: &[u8], name: &str) -> bool {
    match category {
        b"user_annotation" => true,
        // A few versions have this category for both. PyTorch's own annotations have a `#`.
        b"cpu_op" => name.contains('#'),
        _ => model::looks_like_annotation(name),
    }
}

fn frame(kind: Kind, name: &str) -> Frame {
    match kind {
        Kind::Python | Kind::Operator if name == TOO_MANY => Frame::gap(TOO_MANY),
        Kind::Python => python_frame(name),
        Kind::Operator => Frame::named(FrameKind::Operator, name),
        // Kineto's word for a function that is newer than itself.
        Kind::Call if name == "INVALID" => Frame::named(FrameKind::Cuda, "(name unknown)"),
        Kind::Call => {
            let end = ["_v", "_pt"].iter().filter_map(|suffix| name.find(suffix)).min();
            Frame::named(FrameKind::Cuda, &name[..end.unwrap_or(name.len())])
        }
        Kind::Gpu => cuda::kernel_frame(name),
    }
}

fn python_frame(text: &str) -> Frame {
    let python = |name: &str, file: &str, line| Frame {
        file: file.into(),
        line,
        ..Frame::named(FrameKind::Python, name)
    };
    let located = || {
        let (place, function) = text.rsplit_once("): ")?;
        let (file, line) = place.rsplit_once('(')?;
        Some(python(function, file, line.parse::<i64>().ok()?.try_into().unwrap_or(0)))
    };
    let built_in = || {
        let (_, function) = text.strip_prefix("<built-in ")?.strip_suffix('>')?.split_once(' ')?;
        let (method, class) = function.split_once(" of ").unwrap_or((function, ""));
        let class = class.trim_end_matches(" object");
        // These own the plain functions of extension modules.
        let is_plain = matches!(class, "" | "type" | "PyCapsule") || class.starts_with("pybind11");
        let name = if is_plain { method.into() } else { format!("{class}.{method}") };
        Some(python(&name, BUILT_IN, 0))
    };
    located().or_else(built_in).unwrap_or_else(|| {
        // The layers of a model, `nn.Module: Linear_12` and so on, become one frame.
        let numbered = text.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok());
        Frame::named(FrameKind::Operator, numbered.map_or(text, |(class, _)| class))
    })
}
