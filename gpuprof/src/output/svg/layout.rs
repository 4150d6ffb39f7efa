//! Chooses the frames that a picture has room for, widest first.

use std::{collections::BinaryHeap, fmt, ops::Range};

use crate::units::grouped;

/// Narrower frames are left out, as a share of the whole.
const MIN_SHARE: f64 = 1e-4;
/// A browser takes seconds to open and zoom more.
const MAX_BLOCKS: usize = 25_000;

/// A frame, for all the stacks that reach it by one path.
pub struct Block<'a> {
    /// That path, with the frame itself.
    pub stack: &'a str,
    /// An index of [`Layout::blocks`].
    pub parent: Option<usize>,
    /// The range of those stacks in the sorted input.
    pub rows: Range<usize>,
    pub width: f64,
}

impl Block<'_> {
    pub fn is_root(&self) -> bool {
        self.parent.is_none()
    }

    pub fn label(&self) -> &str {
        self.stack.rsplit(';').next().unwrap_or_default()
    }
}

pub struct Layout<'a> {
    /// The first is the root. Each comes after its parent.
    pub blocks: Vec<Block<'a>>,
    pub omission: Option<OmittedFrames>,
}

/// The stacks whose inner frames were left out.
#[derive(Clone, Copy, Default)]
pub struct OmittedFrames {
    stacks: usize,
    /// As shares of the total: the weight of those stacks, and the widest omitted frame.
    pub share: f64,
    widest: f64,
}

impl fmt::Display for OmittedFrames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Frames up to {:.2}% wide are left out, and count in their callers. That shortens {} of \
             the stacks, with {:.1}% of the weight.",
            100.0 * self.widest.max(MIN_SHARE),
            grouped(self.stacks as u64),
            100.0 * self.share,
        )
    }
}

impl<'a> Layout<'a> {
    /// Sorts frame by frame, so that stacks with a common prefix are adjacent.
    pub fn sort<S: AsRef<str>, T>(stacks: &mut [(S, T)]) {
        stacks.sort_by(|a, b| a.0.as_ref().split(';').cmp(b.0.as_ref().split(';')));
    }

    /// `stacks` must have been through [`Self::sort`].
    pub fn new<S: AsRef<str>, T>(stacks: &'a [(S, T)], width: impl Fn(&T) -> f64) -> Self {
        let block = |stack, parent, rows: Range<usize>| {
            let width = stacks[rows.clone()].iter().map(|row| width(&row.1)).sum();
            Block { stack, parent, rows, width }
        };
        let mut layout = Self { blocks: Vec::new(), omission: None };
        let whole = block("", None, 0..stacks.len());
        let total = whole.width;
        // Positive floats are in the order of their bits.
        let mut waiting = vec![Some(whole)];
        let mut widest = BinaryHeap::from([(total.to_bits(), 0)]);
        while let Some(next) = widest.pop().and_then(|(_, index)| waiting[index].take()) {
            if layout.blocks.len() >= MAX_BLOCKS {
                layout.omit(&next, total);
                continue;
            }
            let from = if next.is_root() { 0 } else { next.stack.len() + 1 };
            let path = |row: &'a (S, T)| {
                let stack = row.0.as_ref();
                let inner = stack.get(from..)?;
                Some(&stack[..from + inner.find(';').unwrap_or(inner.len())])
            };
            let mut start = next.rows.start;
            while start < next.rows.end {
                let first = path(&stacks[start]);
                let like = stacks[start..next.rows.end].iter().take_while(|row| path(row) == first);
                let rows = start..start + like.count();
                start = rows.end;
                match first.map(|stack| block(stack, Some(layout.blocks.len()), rows)) {
                    Some(child) if child.width < total * MIN_SHARE => layout.omit(&child, total),
                    Some(child) => {
                        widest.push((child.width.to_bits(), waiting.len()));
                        waiting.push(Some(child));
                    }
                    None => {}
                }
            }
            layout.blocks.push(next);
        }
        layout
    }

    fn omit(&mut self, block: &Block<'_>, total: f64) {
        let omission = self.omission.get_or_insert_default();
        omission.stacks += block.rows.len();
        omission.share += block.width / total;
        omission.widest = omission.widest.max(block.width / total);
    }
}
