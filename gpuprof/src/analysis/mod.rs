//! Answers drawn from records. Nothing here knows where they came from.

mod attribution;
mod calls;
mod collectives;
mod estimate;
mod gpu_time;
mod gpu_usage;
mod inherited;
mod lines;
pub mod live;
mod loop_threads;
mod measured;
mod memory;
mod names;
mod numbering;
mod occupancy;
mod old; // OLD
mod options;
mod period;
mod profile;
mod prune;
mod report;
mod selection;
mod series;
mod site_totals;
mod snapshot;
mod symptoms;
mod table;
mod tally;
mod thread_states;
mod views;

pub use attribution::{Code, Place, attribute};
pub use calls::{Calls, Transfer, driver_calls, launches_by_kernel, time_by_kernel, transfers};
pub use collectives::true_activity;
pub use estimate::Gpu;
pub use gpu_time::{Basis, Share, Work};
pub use gpu_usage::{Balance, Holding, Location, gpu_usage, locate};
pub use lines::{memory_by_line, own_choices_in_use};
pub use numbering::{Ordinal, cuda_ordinals};
pub use occupancy::{Occupancy, OccupiedGpu, Tenant};
pub use options::{ProfileOptions, Purpose};
pub use period::{Period, split};
pub use profile::Profile;
pub use report::*;
pub use selection::Selection;
pub use series::{Grid, History, Levels, Series, When};
pub use snapshot::{Group, group_alike};
pub use tally::{CpuSplit, Tally, Total};
use thread_states as doings; // OLD
pub use views::{Node, Unit, View};
