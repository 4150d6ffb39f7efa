//! Compares two profiles. It works on folded stacks, so each may be of any kind.

mod align;
mod files;
mod matching;
mod picture;
mod scale;
mod table;

use std::collections::{BTreeMap, BTreeSet};

use matching::Matching;
use rustc_hash::{FxHashMap, FxHashSet};
pub use scale::{Per, Scale};

use super::{folded::Folded, labels, svg};
use crate::{
    analysis::{Node, Profile, View},
    frameworks::{Author, Ownership},
    recording::FrameKind,
    text::short_list,
};

const ESTIMATED: &str = "estimated";

/// Whose each file is, by its path in labels. Those have lost the folders that tell it.
#[derive(Default)]
struct Authors {
    /// From recordings and traces, and from folded files, which know less.
    known: FxHashMap<String, Author>,
    guessed: FxHashMap<String, Author>,
}

impl Authors {
    fn absorb(&mut self, other: Self) {
        self.known.extend(other.known);
        self.guessed.extend(other.guessed);
    }

    fn of(&self, file: &str) -> Option<Author> {
        self.known.get(file).or_else(|| self.guessed.get(file)).copied()
    }
}

#[derive(Default)]
pub struct Side {
    pub folded: Folded,
    /// A folded file has none.
    pub duration: Option<u64>,
    authors: Authors,
    /// Files are as labels have them.
    source: FxHashMap<String, FxHashMap<u32, String>>,
}

impl Side {
    pub fn of_folded(mut folded: Folded, mut ownership: Ownership) -> Self {
        folded.merge_workers();
        let mut files = FxHashSet::default();
        for (stack, _) in folded.lines() {
            let frames = stack.split(';').filter_map(labels::python_parts);
            ownership.learn_from(frames.clone().map(|(function, file, _)| (function, file)));
            files.extend(frames.map(|(_, file, _)| file));
        }
        let author = |file| (matching::short_file(file).to_owned(), ownership.author_of(file));
        let guessed = files.into_iter().map(author).collect();
        Self { folded, authors: Authors { guessed, ..Authors::default() }, ..Self::default() }
    }

    pub fn of_profile(profile: &Profile, view: View) -> Self {
        let mut side = Self::default();
        side.folded.add_view(profile, view);
        side.folded.merge_workers();
        side.duration = Some(profile.duration());
        let mut files = FxHashMap::default();
        view.visit(profile, |path, _| {
            files.extend(path.iter().filter_map(|node| match *node {
                Node::Frame(frame) if frame.kind == FrameKind::Python => {
                    Some((&*frame.file, labels::shown_path(frame)))
                }
                _ => None,
            }));
        });
        let author =
            |(file, shown): (&&str, &&str)| (shown.to_string(), profile.ownership.author_of(file));
        side.authors.known = files.iter().map(author).collect();
        for source in &profile.sources {
            let Some(&file) = files.get(&*source.file) else { continue };
            let lines = side.source.entry(file.into()).or_default();
            let numbers = source.first_line..=u32::MAX;
            lines.extend(numbers.zip(source.lines.iter().map(|line| line.trim().into())));
        }
        side
    }

    /// Adds a file that was recorded at the same time.
    pub fn absorb(&mut self, other: Self) {
        self.folded.absorb(other.folded);
        self.duration = self.duration.max(other.duration);
        self.authors.absorb(other.authors);
        for (file, lines) in other.source {
            self.source.entry(file).or_default().extend(lines);
        }
    }

    /// Whether it names no processes or threads, as py-spy by default does not.
    fn lacks_workers(&self) -> bool {
        let mut roots = self.folded.lines().filter_map(|(stack, _)| stack.split(';').next());
        !self.folded.is_empty()
            && !roots.any(|root| labels::is_gpu(root) || self.folded.is_worker(root))
    }

    fn source_line(&self, file: &str, number: u32) -> Option<&str> {
        self.source.get(file)?.get(&number).map(String::as_str)
    }

    /// The name and basis of each of its GPUs, from labels such as `GPU 0: H100 (measured)`.
    fn gpus(&self) -> BTreeSet<(&str, &str)> {
        let roots = self.folded.lines().filter_map(|(stack, _)| stack.split(';').next());
        let gpus = roots.filter(|root| labels::is_gpu(root));
        gpus.filter_map(|gpu| gpu.split_once(": ")?.1.strip_suffix(')')?.rsplit_once(" ("))
            .collect()
    }
}

pub struct Comparison {
    /// Each stack's scaled weight, before and after.
    stacks: Vec<(String, [f64; 2])>,
    scale: Scale,
    /// The root of the one tower that stands for all GPUs.
    gpu: String,
    authors: Authors,
    /// How it was made, and what to bear in mind.
    pub notes: Vec<String>,
}

impl Comparison {
    pub fn new(mut sides: [Side; 2], scale: Scale, ignores_lines: bool) -> Self {
        let mut authors = Authors::default();
        sides.iter_mut().for_each(|side| authors.absorb(std::mem::take(&mut side.authors)));
        let matching = Matching::new(&sides, &authors, ignores_lines);
        let mut notes = vec![scale.explain(&sides)];
        if !matching.renamed.is_empty() {
            let pairs = matching.renamed.iter().map(|(old, new)| format!("{old} as {new}"));
            notes.push(format!("Matched {}.", short_list(pairs)));
        }
        let (basis, is_mixed) = gpu_basis(sides.each_ref().map(Side::gpus), &mut notes);
        let gpu = format!("GPU time ({basis})");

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
                    frames[0] = &gpu;
                    if is_mixed {
                        frames = vec![&gpu, tower_part(frames.get(1).copied())];
                    }
                }
                let stack = svg::shorten_imports(&frames.join(";")).into_owned();
                stacks.entry(stack).or_default()[index] += weight * factor;
            }
        }
        Self { stacks: stacks.into_iter().collect(), scale, gpu, authors, notes }
    }
}

/// What kind of time the stacks are that have this frame just above a GPU.
fn tower_part(frame: Option<&str>) -> &'static str {
    let apart = ["[idle]", "[not measured]", "[other processes]", "[not selected]"];
    apart.into_iter().find(|part| Some(*part) == frame).unwrap_or("[busy]")
}

/// How both sides know their GPUs' time, and whether one measured what the other estimated.
fn gpu_basis(gpus: [BTreeSet<(&str, &str)>; 2], notes: &mut Vec<String>) -> (String, bool) {
    let [names, bases] = [0, 1].map(|part| {
        gpus.each_ref().map(|gpus| {
            let distinct = BTreeSet::from_iter(gpus.iter().map(|it| [it.0, it.1][part]));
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
            "GPU time was {basis}. Those differ even for one run, so only their totals are shown."
        ));
    } else if basis.contains(ESTIMATED) {
        notes.push("GPU time is estimated, so its lines are not ranked. `record --kernel-times` measures it.".into());
    }
    (basis, is_mixed)
}
