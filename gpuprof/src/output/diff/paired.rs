//! The stacks of both profiles under common labels, each with its two weights.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    matching::Matching,
    scale::Scale,
    side::{CodeOwners, Side},
};
use crate::{
    output::{labels, svg},
    text::short_list,
};

const ESTIMATED: &str = "estimated";

pub struct PairedStacks {
    /// Each stack's scaled weight, before and after.
    pub stacks: Vec<(String, [f64; 2])>,
    pub scale: Scale,
    /// The label under which the time of all GPUs is added up.
    pub gpu_root: String,
    pub authors: CodeOwners,
}

impl PairedStacks {
    /// Adds notes on how the two were matched.
    pub fn new(
        mut sides: [Side; 2],
        scale: Scale,
        ignores_lines: bool,
        notes: &mut Vec<String>,
    ) -> Self {
        let mut authors = CodeOwners::default();
        sides.iter_mut().for_each(|side| authors.absorb(std::mem::take(&mut side.authors)));
        let matching = Matching::new(&sides, &authors, ignores_lines);
        if !matching.renamed.is_empty() {
            let pairs = matching.renamed.iter().map(|(old, new)| format!("{old} as {new}"));
            notes.push(format!("Matched {}.", short_list(pairs)));
        }
        let (basis, is_mixed) = gpu_basis(sides.each_ref().map(Side::gpus), notes);
        let gpu_root = format!("GPU time ({basis})");

        let drops_workers = sides.iter().any(Side::lacks_workers);
        let mut stacks = BTreeMap::<String, [f64; 2]>::new();
        for (index, side) in sides.iter().enumerate() {
            let factor = scale.factor(index, side);
            for (stack, weight) in side.folded.lines() {
                let inner = stack.rsplit_once(';').map_or(0, |(outer, _)| outer.split(';').count());
                let is_dropped = |frame: &&str| drops_workers && side.folded.is_worker(frame);
                let workers = stack.split(';').take(inner).take_while(is_dropped).count();
                let labels = stack.split(';').skip(workers).map(|frame| {
                    match matching.labels[index].get(frame) {
                        Some(label) => label.as_str(),
                        None if frame.starts_with("[gpu] ") => "[gpu]",
                        None => frame,
                    }
                });
                let mut frames = Vec::from_iter(labels);
                if labels::is_gpu(frames[0]) {
                    frames[0] = &gpu_root;
                    if is_mixed {
                        frames = vec![&gpu_root, gpu_state(frames.get(1).copied())];
                    }
                }
                let stack = svg::shorten_imports(&frames.join(";")).into_owned();
                stacks.entry(stack).or_default()[index] += weight * factor;
            }
        }
        Self { stacks: stacks.into_iter().collect(), scale, gpu_root, authors }
    }

    pub fn is_gpu_time_estimated(&self) -> bool {
        self.gpu_root.contains(ESTIMATED)
    }
}

/// The GPU's state in the stacks that have this frame right after the GPU's root.
pub fn gpu_state(frame: Option<&str>) -> &'static str {
    let apart = ["[idle]", "[not measured]", "[other processes]", "[not selected]"];
    apart.into_iter().find(|part| Some(*part) == frame).unwrap_or("[busy]")
}

/// Whether GPU time was measured or estimated, in words, and whether the two sides differ in that.
fn gpu_basis(gpus: [BTreeSet<(&str, &str)>; 2], notes: &mut Vec<String>) -> (String, bool) {
    let [names, bases] = [0, 1].map(|part| {
        gpus.each_ref().map(|gpus| {
            let distinct = BTreeSet::from_iter(gpus.iter().map(|gpu| [gpu.0, gpu.1][part]));
            Vec::from_iter(distinct).join(" and ")
        })
    });
    let is_mixed = bases[0] != bases[1] && !bases.contains(&String::new());
    match names.each_ref().map(String::as_str) {
        [before, after] if before == after => {}
        ["", _] => {
            notes.push("Only the second has GPU time. The first may just lack GPU data.".into())
        }
        [_, ""] => {
            notes.push("Only the first has GPU time. The second may just lack GPU data.".into())
        }
        [before, after] => notes.push(format!("The GPUs differ: {before}, then {after}.")),
    }
    let basis =
        if is_mixed { bases.join(", then ") } else { bases.into_iter().max().unwrap_or_default() };
    if is_mixed {
        notes.push(format!(
            "GPU time was {basis}. Estimates and measurements differ even for one run, so only their totals are shown."
        ));
    } else if basis.contains(ESTIMATED) {
        notes.push("GPU time is estimated, so its lines are not ranked. `record --kernel-times` measures it.".into());
    }
    (basis, is_mixed)
}
