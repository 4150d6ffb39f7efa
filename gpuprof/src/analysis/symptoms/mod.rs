//! What a report needs of the order of events, which totals have lost.

mod pauses;
mod refusals;
mod repeats;
mod stillness;
mod unseen_waits;
mod waiting;

use pauses::Pauses;
pub use pauses::{LongPause, Pacing};
use refusals::OomEvents;
pub use refusals::Refusal;
use repeats::Repeats;
pub use stillness::Still;
use stillness::Stillness;
use unseen_waits::UnseenWaits;
use waiting::Waiting;

use super::{names::Names, period::Period};
use crate::recording::Record;

#[derive(Default)]
pub struct Symptoms {
    pub pauses: Pauses,
    pub stillness: Stillness,
    pub refusals: OomEvents,
    pub repeats: Repeats,
    pub waiting: Waiting,
    pub unseen_waits: UnseenWaits,
}

impl Symptoms {
    /// `whole` is `record` with its native frames.
    pub(super) fn add(&mut self, record: &Record, whole: &Record, window: Period, names: &Names) {
        self.pauses.add(record, window, names);
        self.stillness.add(record, window);
        self.refusals.add(record, window, names);
        self.repeats.add(record, window);
        self.waiting.add(record, window, names);
        if names.has_ranks {
            self.unseen_waits.add(record, whole, window);
        }
    }
}
