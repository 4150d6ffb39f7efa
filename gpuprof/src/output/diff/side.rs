//! One of the two profiles that are compared.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::steps::FoundSteps;
use crate::{
    analysis::{Node, Profile, View},
    frameworks::{CodeOwner, Ownership},
    output::{
        folded::Folded,
        labels::{self, short_path},
    },
    recording::FrameKind,
};

/// Each file's author, by its path in labels. That path is too short to work the author out from.
#[derive(Default)]
pub(super) struct CodeOwners {
    /// `known` is from recordings and traces, and overrides `guessed`, which is from folded files.
    known: FxHashMap<String, CodeOwner>,
    guessed: FxHashMap<String, CodeOwner>,
}

impl CodeOwners {
    pub(super) fn absorb(&mut self, other: Self) {
        self.known.extend(other.known);
        self.guessed.extend(other.guessed);
    }

    pub(super) fn of(&self, file: &str) -> Option<CodeOwner> {
        self.known.get(file).or_else(|| self.guessed.get(file)).copied()
    }
}

#[derive(Default)]
pub struct Side {
    pub folded: Folded,
    /// A folded file has none.
    pub duration: Option<u64>,
    pub(super) steps: Option<FoundSteps>,
    pub(super) authors: CodeOwners,
    /// Source lines, by the path in labels and then by number.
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
        let author = |file| (short_file(file).to_owned(), ownership.author_of(file));
        let guessed = files.into_iter().map(author).collect();
        Self { folded, authors: CodeOwners { guessed, ..CodeOwners::default() }, ..Self::default() }
    }

    pub fn of_profile(profile: &Profile, view: View) -> Self {
        let mut side = Self::default();
        side.folded.add_view(profile, view);
        side.folded.merge_workers();
        side.duration = Some(profile.duration());
        side.steps = FoundSteps::of(profile);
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
        self.steps = FoundSteps::best(self.steps.into_iter().chain(other.steps));
        self.authors.absorb(other.authors);
        for (file, lines) in other.source {
            self.source.entry(file).or_default().extend(lines);
        }
    }

    /// Whether it names no processes or threads, as py-spy by default does not.
    pub(super) fn lacks_workers(&self) -> bool {
        let mut roots = self.folded.lines().filter_map(|(stack, _)| stack.split(';').next());
        !self.folded.is_empty()
            && !roots.any(|root| labels::is_gpu(root) || self.folded.is_worker(root))
    }

    pub(super) fn source_line(&self, file: &str, number: u32) -> Option<&str> {
        self.source.get(file)?.get(&number).map(String::as_str)
    }

    /// The name and basis of each of its GPUs, from labels such as `GPU 0: H100 (measured)`.
    pub(super) fn gpus(&self) -> BTreeSet<(&str, &str)> {
        let roots = self.folded.lines().filter_map(|(stack, _)| stack.split(';').next());
        let gpus = roots.filter(|root| labels::is_gpu(root));
        gpus.filter_map(|gpu| gpu.split_once(": ")?.1.strip_suffix(')')?.rsplit_once(" ("))
            .collect()
    }
}

/// Other tools' labels may have whole paths.
pub fn short_file(file: &str) -> &str {
    if file.starts_with('/') { short_path(file) } else { file }
}
