//! A view of all the profiles as one tree, with each weight by slice of time.

use rustc_hash::FxHashMap;

use super::frames::FrameTable;
use crate::{
    analysis::{GpuTimeSource, Grid, History, Node, Profile, Series, Unit, View},
    output::labels,
};

/// A profile, and the page's grid with that profile's offset from the start.
pub type AlignedProfile<'a> = (&'a Profile, Grid);

/// A frame at one place in the tree. The root is the first, and a parent comes before its children.
#[derive(Clone, Copy, Default)]
pub struct TreeNode {
    pub parent: u32,
    pub frame: u32,
    /// Of the paths that end here, in the unit that `export` writes.
    pub weight: u64,
}

/// What a node gained in a slice. For a level, such as memory in use, it may be negative.
#[derive(Clone, Copy)]
pub struct Cell {
    pub node: u32,
    pub slice: u32,
    pub amount: i64,
}

pub struct Tree {
    pub view: View,
    pub why_empty: String,
    pub nodes: Vec<TreeNode>,
    /// In no order. Times are nanoseconds.
    pub cells: Vec<Cell>,
}

impl Tree {
    pub fn build<'a>(
        view: View,
        profiles: &[AlignedProfile<'a>],
        frames: &mut FrameTable<'a>,
    ) -> Self {
        let why_empty = profiles.last().map_or("", |(profile, _)| view.why_empty(profile)).into();
        let mut tree = Self { view, why_empty, nodes: vec![TreeNode::default()], cells: vec![] };
        let mut children = FxHashMap::<(u32, u32), u32>::default();
        for &(profile, grid) in profiles {
            let mut exact = FxHashMap::<(u32, bool), u64>::default();
            view.visit_histories(profile, |path, weight, history| {
                if weight == 0 && !matches!(history, History::Held { .. }) {
                    return;
                }
                let leaf = path.iter().fold(0, |parent, &node| {
                    let frame = frames.number(node, profile);
                    *children.entry((parent, frame)).or_insert_with(|| {
                        tree.nodes.push(TreeNode { parent, frame, weight: 0 });
                        tree.nodes.len() as u32 - 1
                    })
                });
                let is_measured = matches!(
                    path,
                    [Node::Gpu(_, GpuTimeSource::Measured | GpuTimeSource::Sums), ..]
                );
                let total = exact.entry((leaf, is_measured)).or_default();
                *total = total.saturating_add(weight);
                tree.add_history(leaf, history, grid);
            });
            tree.add_rounded(exact);
        }
        tree
    }

    /// As `--view` has it.
    pub fn name(&self) -> String {
        labels::view(self.view)
    }

    pub fn is_level(&self) -> bool {
        self.view.is_level()
    }

    fn add_history(&mut self, node: u32, history: History<'_>, grid: Grid) {
        let mut add = |series: &Series, sign: i64| {
            self.cells.extend(series.on(grid).into_iter().map(|(slice, part)| {
                let amount = sign * i64::try_from(part).unwrap_or(i64::MAX);
                Cell { node, slice: slice as u32, amount }
            }));
        };
        match history {
            History::Accrued(series) => add(series, 1),
            History::Held { raised, lowered } => {
                add(raised, 1);
                add(lowered, -1);
            }
            History::Unknown => {}
        }
    }

    /// Rounds as a folded file does, so that totals agree: measured times carry their remainder over.
    fn add_rounded(&mut self, exact: FxHashMap<(u32, bool), u64>) {
        let scale = if self.view.unit() == Unit::Nanoseconds { 1000 } else { 1 };
        let mut carried = scale / 2;
        for ((node, is_measured), weight) in exact {
            let due = weight.saturating_add(if is_measured { carried } else { scale / 2 });
            carried = if is_measured { due % scale } else { carried };
            let total = &mut self.nodes[node as usize].weight;
            *total = total.saturating_add(due / scale);
        }
    }
}
