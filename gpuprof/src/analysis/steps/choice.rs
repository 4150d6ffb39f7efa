//! Feeds a thread's marks to its clocks, and chooses the clock that shows its steps.

use super::{boundaries::Boundaries, clock::StepClock};
use crate::{
    analysis::period::Period,
    recording::{MarkKind, StepMark, Sum},
};

/// More steps than this are no warm-up, unless a graph then takes over for longer.
const MAX_WARM_UP: u64 = 16;
/// A few updates do not make training of a loop over batches that is so many times as long.
const MIN_LOADER_RATIO: u64 = 4;
/// Marks that are weaker than an optimizer's may just be a few calls.
const MIN_WEAK_STEPS: u64 = 3;

/// What marks the steps, the most trusted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StepSource {
    /// A trace's own `ProfilerStep`s.
    Trace,
    Optimizer,
    Backward,
    Loader,
    Graph,
}

impl StepSource {
    pub const ALL: [Self; 5] =
        [Self::Trace, Self::Optimizer, Self::Backward, Self::Loader, Self::Graph];

    pub fn name(self) -> &'static str {
        match self {
            Self::Trace => "trace",
            Self::Optimizer => "optimizer",
            Self::Backward => "backward",
            Self::Loader => "loader",
            Self::Graph => "graph",
        }
    }

    /// What the steps are found by, in words.
    pub fn marks(self) -> &'static str {
        match self {
            Self::Trace => "the trace's own marks",
            Self::Optimizer => "the optimizer",
            Self::Backward => "the backward pass",
            Self::Loader => "the data loader",
            Self::Graph => "a graph's replay",
        }
    }
}

#[derive(Default)]
pub struct ThreadSteps {
    /// Its launches since the last checkpoint.
    pub launches: Vec<Sum>,
    /// Both by [`StepSource`].
    clocks: [StepClock; 5],
    boundaries: [Boundaries; 5],
    /// Whether a backward pass, a replay or a batch has come since the last optimizer. `None` if the
    /// thread has never had one.
    has_new_gradients: Option<bool>,
    has_new_batch: Option<bool>,
    has_replayed: bool,
    /// Whether graphs are replayed among its optimizer's steps or its backward passes, not after them.
    replays_in_steps: bool,
    has_optimizer: bool,
}

impl ThreadSteps {
    pub fn add(&mut self, mark: StepMark, window: Period) {
        let StepMark { time, kind, source } = mark;
        if matches!(kind, MarkKind::Optimizer | MarkKind::Backward) {
            self.replays_in_steps |= self.has_replayed;
        }
        match kind {
            MarkKind::Lost => self.clocks.iter_mut().for_each(StepClock::lose_step),
            MarkKind::Optimizer => {
                self.has_optimizer = true;
                let has_new_gradients = self.has_new_gradients.as_mut().is_none_or(std::mem::take);
                let has_new_batch = self.has_new_batch.as_mut().is_none_or(std::mem::take);
                let boundaries = &mut self.boundaries[StepSource::Optimizer as usize];
                if !has_new_gradients {
                    boundaries.continues_step(source);
                } else if boundaries.begins_step(source, has_new_batch) {
                    self.begin(StepSource::Optimizer, time, window);
                }
            }
            MarkKind::Backward | MarkKind::Replay => {
                self.has_new_gradients = Some(true);
                self.has_replayed |= kind == MarkKind::Replay;
                let of =
                    if kind == MarkKind::Replay { StepSource::Graph } else { StepSource::Backward };
                if self.boundaries[of as usize].begins_step(source, true) {
                    self.begin(of, time, window);
                }
            }
            MarkKind::Batch => {
                self.has_new_batch = Some(true);
                self.begin(StepSource::Loader, time, window);
            }
            MarkKind::ProfilerStep => self.begin(StepSource::Trace, time, window),
            MarkKind::EndOfBatches => self.clocks[StepSource::Loader as usize].end(time, window),
            MarkKind::EndOfProfilerSteps => {
                self.clocks[StepSource::Trace as usize].end(time, window)
            }
        }
    }

    fn begin(&mut self, source: StepSource, time: u64, window: Period) {
        let is_settled = |better: StepSource| better < source && self.count(better) > MAX_WARM_UP;
        // A clock that can no longer be chosen would only cost time.
        let may_take_over = source == StepSource::Graph && !self.replays_in_steps;
        if !may_take_over && [StepSource::Trace, StepSource::Optimizer].into_iter().any(is_settled)
        {
            self.clocks[source as usize] = StepClock::default();
        } else {
            self.clocks[source as usize].begin(time, window);
        }
    }

    fn count(&self, source: StepSource) -> u64 {
        self.clocks[source as usize].count
    }

    pub fn clocks(&mut self) -> impl Iterator<Item = &mut StepClock> {
        self.clocks.iter_mut()
    }

    pub fn best(&self) -> Option<(StepSource, &StepClock)> {
        use StepSource::*;
        // The eager steps before a capture only warm up.
        let eager = self.count(Optimizer).max(self.count(Backward));
        let time = |source: StepSource| self.clocks[source as usize].total_time;
        let is_graphed = !self.replays_in_steps
            && self.count(Graph) > eager
            && (eager <= MAX_WARM_UP || time(Graph) > time(Optimizer));
        let is_mostly_loading = self.count(Optimizer) > 1
            && time(Loader) / MIN_LOADER_RATIO > time(Optimizer).max(time(Backward));
        // With an optimizer, the other marks may be those of gradient accumulation.
        let is_training = self.has_optimizer && !is_graphed && !is_mostly_loading;
        let is_fit = |&source: &StepSource| match source {
            _ if self.clocks[source as usize].timed == 0 => false,
            Trace => true,
            Optimizer => is_training,
            Backward if is_graphed || is_mostly_loading => false,
            _ => !is_training && self.count(source) >= MIN_WEAK_STEPS,
        };
        let source = StepSource::ALL.into_iter().find(is_fit)?;
        Some((source, &self.clocks[source as usize]))
    }
}
