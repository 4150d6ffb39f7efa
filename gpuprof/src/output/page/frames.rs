//! The labels of frames, each held once.

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::{
    analysis::{GpuTimeSource, Node, Profile, StackForm},
    frameworks::Ownership,
    output::labels::{self, Category},
    recording::{Frame, FrameKind},
    text::printable,
};

/// Stands for all of a frame's callees that were too light to keep.
pub const PRUNED: u32 = 0;

/// The one form of stacks that shows a frame, as the page's scripts know it.
type OnlyIn = Option<&'static str>;

struct Entry<'a> {
    label: String,
    /// What the page colours it by.
    kind: &'static str,
    /// Its Python frame, unless several files give this label.
    origin: Option<&'a Frame>,
    only: OnlyIn,
}

pub struct FrameTable<'a> {
    merges: bool,
    entries: Vec<Entry<'a>>,
    by_label: FxHashMap<(String, OnlyIn), u32>,
    by_frame: FxHashMap<&'a Frame, u32>,
}

impl<'a> FrameTable<'a> {
    pub fn new(merges: bool) -> Self {
        let pruned =
            Entry { label: "[lighter stacks]".into(), kind: "other", origin: None, only: None };
        Self {
            merges,
            entries: vec![pruned],
            by_label: FxHashMap::default(),
            by_frame: FxHashMap::default(),
        }
    }

    pub fn label(&self, node: Node<'_>) -> String {
        let label = labels::node(node);
        match node {
            Node::Process(_) | Node::Thread(..) if self.merges => {
                printable(&labels::without_ids(&label))
            }
            _ => printable(&label),
        }
    }

    /// Nodes with equal labels share a number, as they share a frame in a folded file.
    pub fn number(&mut self, node: Node<'a>, profile: &Profile) -> u32 {
        let frame = if let Node::Frame(frame) = node { Some(frame) } else { None };
        if let Some(&known) = frame.and_then(|frame| self.by_frame.get(frame)) {
            return known;
        }
        let origin = frame.filter(|frame| frame.kind == FrameKind::Python);
        let only = frame.and_then(|frame| only_in(frame, profile));
        let number =
            *self.by_label.entry((self.label(node), only)).or_insert_with_key(|(label, _)| {
                let kind = kind(node, &profile.ownership);
                self.entries.push(Entry { label: label.clone(), kind, origin, only });
                self.entries.len() as u32 - 1
            });
        self.entries[number as usize].origin.take_if(|first| Some(*first) != origin);
        self.by_frame.extend(frame.map(|frame| (frame, number)));
        number
    }

    pub fn used(&self) -> UsedFrames<'_> {
        UsedFrames { all: &self.entries, numbers: FxHashMap::default(), order: Vec::new() }
    }
}

/// The frames that are left after pruning, renumbered.
pub struct UsedFrames<'a> {
    all: &'a [Entry<'a>],
    numbers: FxHashMap<u32, usize>,
    order: Vec<&'a Entry<'a>>,
}

impl UsedFrames<'_> {
    pub fn number(&mut self, frame: u32) -> usize {
        *self.numbers.entry(frame).or_insert_with(|| {
            self.order.push(&self.all[frame as usize]);
            self.order.len() - 1
        })
    }

    pub fn to_json(&self) -> Value {
        let column = |cell: fn(&Entry) -> Value| {
            Value::from_iter(self.order.iter().map(|entry| cell(entry)))
        };
        json!({
            "labels": column(|entry| entry.label.as_str().into()),
            "kinds": column(|entry| entry.kind.into()),
            "onlyIn": column(|entry| entry.only.into()),
            "files": column(|entry| entry.origin.map(|frame| &*frame.file).into()),
            "lines": column(|entry| entry.origin.map_or(0, |frame| frame.line).into()),
        })
    }
}

fn only_in(frame: &Frame, profile: &Profile) -> OnlyIn {
    let shows = |form: StackForm| form.shows(frame, &profile.ownership);
    match (shows(StackForm::Python), shows(StackForm::Model)) {
        _ if !profile.has_model_frames() => None,
        (true, false) => Some("python"),
        (false, _) => Some("model"),
        (true, true) => None,
    }
}

/// The name by which the page's scripts know the node's category.
fn kind(node: Node<'_>, ownership: &Ownership) -> &'static str {
    match Category::of_node(node) {
        Category::Python if matches!(node, Node::Frame(frame) if ownership.is_own(frame)) => "own",
        Category::Python => "library",
        Category::Operator => "operator",
        Category::Native | Category::Linux => "native",
        Category::Cuda => "cuda",
        Category::Kernel => "kernel",
        Category::Memory => "bytes",
        Category::Failed => "failed",
        Category::Wait => "wait",
        Category::Gpu if matches!(node, Node::Gpu(_, GpuTimeSource::Estimated)) => "estimate",
        Category::Gpu | Category::Device => "gpu",
        Category::Idle => "idle",
        Category::Other => match node {
            Node::Process(_) => "process",
            Node::Thread(..) => "thread",
            _ => "other",
        },
    }
}
