//! A tree as the page holds it: cut down to what a browser can take, and laid out in columns.

use clap::ValueEnum;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::{
    frames::{PRUNED, UsedFrames},
    tree::{Cell, Tree, TreeNode},
};
use crate::analysis::{Unit, split};

/// What one view may hold.
#[derive(Clone, Copy)]
pub struct Limits {
    nodes: usize,
    cells: usize,
}

impl Limits {
    pub const INITIAL: Self = Self { nodes: 100_000, cells: 400_000 };

    /// `None` once the graphs can no longer be what makes the page large.
    pub fn halved(self) -> Option<Self> {
        (self.nodes > 2000).then_some(Self { nodes: self.nodes / 2, cells: self.cells / 2 })
    }

    pub fn prunes(self, tree: &Tree) -> bool {
        tree.nodes.len() > self.nodes
    }
}

pub fn pack(tree: &Tree, limits: Limits, frames: &mut UsedFrames<'_>) -> Value {
    let (nodes, places) = keep_heaviest(tree, limits.nodes);
    let moved = |cell: &Cell| Cell { node: places[cell.node as usize], ..*cell };
    let (cells, span) = coarsen(tree.cells.iter().map(moved).collect(), limits.cells);

    // Differences are small and repeat, so they compress well.
    let mut counts = vec![0; nodes.len()];
    let mut gaps = Vec::new();
    let mut amounts = Vec::new();
    for own in cells.chunk_by(|a, b| a.node == b.node) {
        let node = own[0].node as usize;
        let mut latest = 0;
        for (step, amount) in in_units(own, nodes[node].weight, tree.is_level()) {
            counts[node] += 1;
            gaps.push(step - std::mem::replace(&mut latest, step));
            amounts.push(amount);
        }
    }
    let placeholders = nodes.iter().skip(1).filter(|node| node.frame == PRUNED);
    json!({
        "name": tree.name(),
        "help": tree.view.to_possible_value().and_then(|value| Some(value.get_help()?.to_string())),
        "unit": match tree.view.unit() {
            Unit::Nanoseconds => "microseconds",
            Unit::Calls => "calls",
            Unit::Bytes => "bytes",
        },
        "isLevel": tree.is_level(),
        "whyEmpty": tree.why_empty,
        "lumped": limits.prunes(tree).then(|| json!({
            "frames": tree.nodes.len() + placeholders.clone().count() - nodes.len(),
            "weight": placeholders.map(|placeholder| placeholder.weight).fold(0, u64::saturating_add),
        })),
        "parentGaps": Value::from_iter((0..).zip(&nodes).map(|(index, node)| index - node.parent)),
        "frames": Value::from_iter(nodes.iter().map(|node| frames.number(node.frame))),
        "weights": Value::from_iter(nodes.iter().map(|node| node.weight)),
        "span": span,
        "cellCounts": counts,
        "stepGaps": gaps,
        "amounts": amounts,
    })
}

/// The heaviest nodes, with a placeholder for each one's pruned callees, and each old node's index.
fn keep_heaviest(tree: &Tree, most: usize) -> (Vec<TreeNode>, Vec<u32>) {
    let mut totals = Vec::from_iter(tree.nodes.iter().map(|node| node.weight));
    for (index, node) in tree.nodes.iter().enumerate().skip(1).rev() {
        let parent = node.parent as usize;
        totals[parent] = totals[parent].saturating_add(totals[index]);
    }
    // A parent weighs no less than its child and comes earlier, so it always ranks first.
    let rank = |index: usize| (u64::MAX - totals[index], index);
    let mut ranks = Vec::from_iter((0..totals.len()).map(rank));
    let first_lost = (ranks.len() > most).then(|| *ranks.select_nth_unstable(most).1);
    let is_kept = |index| first_lost.is_none_or(|lost| rank(index) < lost);

    let mut kept = vec![tree.nodes[0]];
    let mut places = vec![0];
    let mut placeholders = FxHashMap::<u32, u32>::default();
    for (index, node) in tree.nodes.iter().enumerate().skip(1) {
        let parent = places[node.parent as usize];
        let mut add = |frame| {
            kept.push(TreeNode { parent, frame, weight: 0 });
            kept.len() as u32 - 1
        };
        let place = match (is_kept(node.parent as usize), is_kept(index)) {
            (_, true) => add(node.frame),
            (true, false) => *placeholders.entry(parent).or_insert_with(|| add(PRUNED)),
            (false, false) => parent,
        };
        let weight = &mut kept[place as usize].weight;
        *weight = weight.saturating_add(node.weight);
        places.push(place);
    }
    (kept, places)
}

/// Joins slices into steps until few enough cells are left. Also returns the slices in a step.
fn coarsen(mut cells: Vec<Cell>, most: usize) -> (Vec<Cell>, u32) {
    cells.sort_unstable_by_key(|cell| (cell.node, cell.slice));
    let mut span = 1;
    loop {
        cells.dedup_by(|next, kept| {
            let is_same = (next.node, next.slice) == (kept.node, kept.slice);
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

/// One node's amount in each step. Except for a level, the amounts add up to its rounded weight.
fn in_units(cells: &[Cell], weight: u64, is_level: bool) -> Vec<(u32, i64)> {
    if is_level {
        return cells
            .iter()
            .filter(|cell| cell.amount != 0)
            .map(|cell| (cell.slice, cell.amount))
            .collect();
    }
    let shares = cells.iter().map(|cell| (cell.slice, cell.amount.unsigned_abs())).collect();
    split(weight, shares).map(|(step, part)| (step, part as i64)).collect()
}
