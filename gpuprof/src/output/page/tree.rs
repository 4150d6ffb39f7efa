//! A view of all the profiles as one tree, with each weight by slice of time.

use rustc_hash::FxHashMap;

use super::frames::Frames;
use crate::{
    analysis::{Basis, Grid, History, Node, Profile, Series, Unit, View},
    output::labels,
};

/// A profile, and the page's grid with that profile's offset from the start.
pub type Placed<'a> = (&'a Profile, Grid);

/// A frame at one place in the tree. The root is the first, and a parent comes before its children.
#[derive(Clone, Copy, Default)]
pub struct Branch {
    pub parent: u32,
    pub frame: u32,
    /// Of the paths that end here, in the unit that `export` writes.
    pub weight: u64,
}

/// What a branch gained in a slice. For a level, that may be less than nothing.
#[derive(Clone, Copy)]
pub struct Cell {
    pub branch: u32,
    pub slice: u32,
    pub amount: i64,
}

pub struct Tree {
    pub view: View,
    pub why_empty: String,
    pub branches: Vec<Branch>,
    /// In no order. Times are nanoseconds.
    pub cells: Vec<Cell>,
}

impl Tree {
    pub fn grow<'a>(view: View, profiles: &[Placed<'a>], frames: &mut Frames<'a>) -> Self {
        let why_empty = profiles.last().map_or("", |(profile, _)| view.why_empty(profile)).into();
        let mut tree = Self { view, why_empty, branches: vec![Branch::default()], cells: vec![] };
        let mut children = FxHashMap::<(u32, u32), u32>::default();
        for &(profile, grid) in profiles {
            let mut exact = FxHashMap::<(u32, bool), u64>::default();
            view.visit_histories(profile, |path, weight, history| {
                if weight == 0 && !matches!(history, History::Held { .. }) {
                    return;
                }
                let branch = path.iter().fold(0, |parent, &node| {
                    let frame = frames.number(node, &profile.ownership);
                    *children.entry((parent, frame)).or_insert_with(|| {
                        tree.branches.push(Branch { parent, frame, weight: 0 });
                        tree.branches.len() as u32 - 1
                    })
                });
                let is_measured = matches!(path, [Node::Gpu(_, Basis::Measured | Basis::Sums), ..]);
                let total = exact.entry((branch, is_measured)).or_default();
                *total = total.saturating_add(weight);
                tree.add_history(branch, history, grid);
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
        self.view == View::GpuMemory
    }

    fn add_history(&mut self, branch: u32, history: History<'_>, grid: Grid) {
        let mut add = |series: &Series, sign: i64| {
            self.cells.extend(series.on(grid).into_iter().map(|(slice, part)| {
                let amount = sign * i64::try_from(part).unwrap_or(i64::MAX);
                Cell { branch, slice: slice as u32, amount }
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

    /// Rounds as a folded file does, so that totals agree: measured times pass their errors on.
    fn add_rounded(&mut self, exact: FxHashMap<(u32, bool), u64>) {
        let scale = if self.view.unit() == Unit::Nanoseconds { 1000 } else { 1 };
        let mut carried = scale / 2;
        for ((branch, is_measured), weight) in exact {
            let due = weight.saturating_add(if is_measured { carried } else { scale / 2 });
            carried = if is_measured { due % scale } else { carried };
            let total = &mut self.branches[branch as usize].weight;
            *total = total.saturating_add(due / scale);
        }
    }
}
