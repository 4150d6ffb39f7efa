//! What a report needs to know of the order of events, which totals lose.

mod copy_sizes;
mod inferred_rank_waits;
mod latest_waits;
mod launch_pauses;
mod oom_events;
mod rank_waits;

use copy_sizes::CopySizes;
use inferred_rank_waits::InferredRankWaits;
pub use latest_waits::LatestWait;
use latest_waits::LatestWaits;
use launch_pauses::LaunchPauses;
pub use launch_pauses::{LaunchHistory, LongPause};
use oom_events::OomEvents;
pub use oom_events::{OomEvent, Refusal};
use rank_waits::RankWaits;

use super::{names::Names, period::Period, tensors::Tensors};
use crate::recording::Record;

#[derive(Default)]
pub struct Symptoms {
    pub pauses: LaunchPauses,
    pub latest_waits: LatestWaits,
    pub oom_events: OomEvents,
    pub copy_sizes: CopySizes,
    pub waiting: RankWaits,
    pub inferred_rank_waits: InferredRankWaits,
}

impl Symptoms {
    /// `original` is `record` with its native frames.
    pub(super) fn add(
        &mut self,
        record: &Record,
        original: &Record,
        window: Period,
        names: &Names,
        tensors: &Tensors,
    ) {
        self.pauses.add(record, window, names);
        self.latest_waits.add(record, window);
        self.oom_events.add(record, window, names, tensors);
        self.copy_sizes.add(record, window);
        self.waiting.add(record, window, names);
        if names.has_ranks {
            self.inferred_rank_waits.add(record, original, window);
        }
    }

    /// Bounds its memory by merging the lightest stacks.
    pub(super) fn prune(&mut self) {
        self.pauses.prune();
    }

    /// Waits that are still open end with the recording, at `end`.
    pub(super) fn finish(&mut self, end: u64, window: Period, names: &Names) {
        self.waiting.finish(end, window, names);
    }
}
