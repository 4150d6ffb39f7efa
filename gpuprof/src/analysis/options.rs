//! What a profile is built for.

use super::{selection::Selection, stack_form::StackForm};
use crate::frameworks::Ownership;

/// What a profile will be asked. It keeps only what that needs, since the rest costs time and memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// Totals by stack, for flame graphs and exports.
    #[default]
    Views,
    /// The views, with calls kept apart by their sizes.
    CallTables,
    /// The views, with each total split into slices of time.
    Timelines,
    /// A report alone. Estimated GPU idle time is not attributed to stacks.
    ReportOnly,
    /// A report and the views.
    Report,
    /// A report and the timelines.
    ReportPage,
}

impl Purpose {
    /// A job can make calls of endlessly many sizes.
    pub(super) fn needs_call_sizes(self) -> bool {
        self == Self::CallTables
    }

    pub(super) fn needs_time_slices(self) -> bool {
        matches!(self, Self::Timelines | Self::ReportPage)
    }

    /// Symptoms follow the order of events, which totals lose.
    pub(super) fn needs_symptoms(self) -> bool {
        matches!(self, Self::ReportOnly | Self::Report | Self::ReportPage)
    }

    pub(super) fn needs_idle_stacks(self) -> bool {
        self != Self::ReportOnly
    }
}

/// All that must be settled before a profile takes its first record.
#[derive(Clone, Default)]
pub struct ProfileOptions {
    /// What the profile will be asked.
    pub purpose: Purpose,
    /// Which frames are shown.
    pub form: StackForm,
    /// Whether labels name the host. In a recording of ranks they always do.
    pub shows_host: bool,
    /// The processes, threads and time to count.
    pub selection: Selection,
    /// Which code is the user's.
    pub ownership: Ownership,
}
