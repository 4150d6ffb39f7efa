//! A tree as the page holds it: cut down to what a browser can take, and laid out in columns.

use clap::ValueEnum;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::{
    frames::{LUMP, Used},
    tree::{Branch, Cell, Tree},
};
use crate::analysis::{Unit, split};

/// What one view may hold.
#[derive(Clone, Copy)]
pub struct Limits {
    branches: usize,
    cells: usize,
}

impl Limits {
    pub const GENEROUS: Self = Self { branches: 100_000, cells: 400_000 };

    /// `None` once the graphs can no longer be what makes the page large.
    pub fn halved(self) -> Option<Self> {
        (self.branches > 2000)
            .then_some(Self { branches: self.branches / 2, cells: self.cells / 2 })
    }

    pub fn prunes(self, tree: &Tree) -> bool {
        tree.branches.len() > self.branches
    }
}

pub fn pack(tree: &Tree, limits: Limits, frames: &mut Used<'_>) -> Value {
    let (branches, places) = keep_heaviest(tree, limits.branches);
    let moved = |cell: &Cell| Cell { branch: places[cell.branch as usize], ..*cell };
    let (cells, span) = coarsen(tree.cells.iter().map(moved).collect(), limits.cells);

    // Differences are small and repeat, so they compress well.
    let mut counts = vec![0; branches.len()];
    let mut gaps = Vec::new();
    let mut amounts = Vec::new();
    for own in cells.chunk_by(|a, b| a.branch == b.branch) {
        let branch = own[0].branch as usize;
        let mut latest = 0;
        for (step, amount) in in_units(own, branches[branch].weight, tree.is_level()) {
            counts[branch] += 1;
            gaps.push(step - std::mem::replace(&mut latest, step));
            amounts.push(amount);
        }
    }
    let lumps = branches.iter().skip(1).filter(|branch| branch.frame == LUMP);
    json!({
        "name": tree.name(),
        "help": tree.view.to_possible_value().and_then(|it| Some(it.get_help()?.to_string())),
        "unit": match tree.view.unit() {
            Unit::Nanoseconds => "microseconds",
            Unit::Calls => "calls",
            Unit::Bytes => "bytes",
        },
        "isLevel": tree.is_level(),
        "whyEmpty": tree.why_empty,
        "lumped": limits.prunes(tree).then(|| json!({
            "frames": tree.branches.len() + lumps.clone().count() - branches.len(),
            "weight": lumps.map(|lump| lump.weight).fold(0, u64::saturating_add),
        })),
        "parentGaps": Value::from_iter((0..).zip(&branches).map(|(index, it)| index - it.parent)),
        "frames": Value::from_iter(branches.iter().map(|branch| frames.number(branch.frame))),
        "weights": Value::from_iter(branches.iter().map(|branch| branch.weight)),
        "span": span,
        "cellCounts": counts,
        "stepGaps": gaps,
        "amounts": amounts,
    })
}

/// The heaviest branches, with a lump under each for its lost callees, and where each branch went.
fn keep_heaviest(tree: &Tree, most: usize) -> (Vec<Branch>, Vec<u32>) {
    let mut totals = Vec::from_iter(tree.branches.iter().map(|branch| branch.weight));
    for (index, branch) in tree.branches.iter().enumerate().skip(1).rev() {
        let parent = branch.parent as usize;
        totals[parent] = totals[parent].saturating_add(totals[index]);
    }
    // A parent weighs no less than its child and comes earlier, so it always ranks first.
    let rank = |index: usize| (u64::MAX - totals[index], index);
    let mut ranks = Vec::from_iter((0..totals.len()).map(rank));
    let first_lost = (ranks.len() > most).then(|| *ranks.select_nth_unstable(most).1);
    let is_kept = |index| first_lost.is_none_or(|lost| rank(index) < lost);

    let mut kept = vec![tree.branches[0]];
    let mut places = vec![0];
    let mut lumps = FxHashMap::<u32, u32>::default();
    for (index, branch) in tree.branches.iter().enumerate().skip(1) {
        let parent = places[branch.parent as usize];
        let mut add = |frame| {
            kept.push(Branch { parent, frame, weight: 0 });
            kept.len() as u32 - 1
        };
        let place = match (is_kept(branch.parent as usize), is_kept(index)) {
            (_, true) => add(branch.frame),
            (true, false) => *lumps.entry(parent).or_insert_with(|| add(LUMP)),
            (false, false) => parent,
        };
        let weight = &mut kept[place as usize].weight;
        *weight = weight.saturating_add(branch.weight);
        places.push(place);
    }
    (kept, places)
}

/// Joins slices into steps until few enough cells are left. Also returns the slices in a step.
fn coarsen(mut cells: Vec<Cell>, most: usize) -> (Vec<Cell>, u32) {
    cells.sort_unstable_by_key(|cell| (cell.branch, cell.slice));
    let mut span = 1;
    loop {
        cells.dedup_by(|next, kept| {
            let is_same = (next.branch, next.slice) == (kept.branch, kept.slice);
            kept.amount = kept.amount.saturating_add(if is_same { next.amount } else { 0 });
            is_same
        });
        if cells.len() <= most || cells.iter().all(|cell| cell.slice == 0) {
            return (cells, span);
        }
        cells.iter_mut().for_each(|cell| cell.slice /= 2);
        span *= 2;
    }
}

/// One branch's steps. Unless they are changes of a level, they add up to its rounded weight.
fn in_units(cells: &[Cell], weight: u64, is_level: bool) -> Vec<(u32, i64)> {
    if is_level {
        return cells.iter().filter(|it| it.amount != 0).map(|it| (it.slice, it.amount)).collect();
    }
    let shares = cells.iter().map(|cell| (cell.slice, cell.amount.unsigned_abs())).collect();
    split(weight, shares).map(|(step, part)| (step, part as i64)).collect()
}
