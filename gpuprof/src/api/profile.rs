//! A recording's totals.

use std::{cmp::Reverse, collections::BTreeMap, fmt, path::Path, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use super::report::Report;
use crate::{
    analysis::{Node, View},
    import::LoadedProfile,
    output::labels,
    recording::{Frame, Origin},
};

/// The totals of one recording or trace, from which its views and its report are made.
pub struct Profile {
    loaded: LoadedProfile,
    name: String,
}

/// One line of a view.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WeightedStack {
    /// As a flame graph labels them, outermost first. The first are the process and the thread, or
    /// the GPU.
    pub frames: Vec<Arc<str>>,
    /// In the view's [unit](View::unit).
    pub weight: u64,
}

impl Profile {
    pub(super) fn new(loaded: LoadedProfile, path: &Path) -> Self {
        Self { loaded, name: path.to_string_lossy().into() }
    }

    /// How the file was made, which decides what it can hold.
    pub fn origin(&self) -> Origin {
        self.loaded.profile.origin()
    }

    /// The time that it covers.
    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.loaded.profile.duration())
    }

    /// What was wrong with the file, such as that it is cut short. The totals are of the rest.
    pub fn warnings(&self) -> &[String] {
        &self.loaded.warnings
    }

    /// The stacks that `gpuprof export --view` writes, the heaviest first.
    pub fn stacks(&self, view: View) -> Vec<WeightedStack> {
        let mut frame_labels = FxHashMap::<&Frame, Arc<str>>::default();
        let mut weights = BTreeMap::<Vec<Arc<str>>, u64>::new();
        view.visit(&self.loaded.profile, |path, weight| {
            let frames = path.iter().map(|&node| {
                let label = || Arc::from(labels::node(node));
                match node {
                    Node::Frame(frame) => frame_labels.entry(frame).or_insert_with(label).clone(),
                    _ => label(),
                }
            });
            let total = weights.entry(frames.collect()).or_default();
            *total = total.saturating_add(weight);
        });
        let stacks = weights.into_iter().map(|(frames, weight)| WeightedStack { frames, weight });
        let mut stacks = Vec::from_iter(stacks.filter(|stack| stack.weight > 0));
        stacks.sort_by_key(|stack| Reverse(stack.weight));
        stacks
    }

    /// What `gpuprof report` says of it.
    pub fn report(&self) -> Report {
        Report::new(&self.loaded, &self.name)
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile").field("name", &self.name).finish_non_exhaustive()
    }
}
