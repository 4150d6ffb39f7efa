//! Says which marks of one kind begin a step, where a step may have several.

/// More sources than this in one step are not told apart.
const MAX_SOURCES: usize = 1024;
/// A source that so many steps in a row did without is not a regular part of a step.
const STEPS_WITHOUT: u32 = 2;

/// A step may have several optimizers, backward passes or graphs, each from a source of its own. So
/// the next step begins when one of those comes again.
#[derive(Default)]
pub struct Boundaries {
    /// The sources of this step.
    sources: Vec<u32>,
    /// How many steps in a row, up to this one, have had only one mark.
    single_steps: u32,
}

impl Boundaries {
    /// Returns whether the mark begins a step. `has_new_input` says that it has a batch of its own, as
    /// far as is known.
    pub fn begins_step(&mut self, source: u32, has_new_input: bool) -> bool {
        let has_moved = has_new_input && self.single_steps >= STEPS_WITHOUT;
        let begins = self.sources.is_empty() || self.sources.contains(&source) || has_moved;
        if begins {
            self.sources.clear();
            self.single_steps = self.single_steps.saturating_add(1);
        }
        self.continues_step(source);
        begins
    }

    /// For a mark that is known to be a part of the current step.
    pub fn continues_step(&mut self, source: u32) {
        if !self.sources.is_empty() {
            self.single_steps = 0;
        }
        if self.sources.len() < MAX_SOURCES && !self.sources.contains(&source) {
            self.sources.push(source);
        }
    }
}
