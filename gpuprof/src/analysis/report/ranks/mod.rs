//! The ranks of distributed jobs, side by side. Only lengths of time are compared, each on its own
//! host's clock, so the hosts' clocks need not agree.

mod collect;
mod row;
mod run;
mod thread_times;
mod time_breakdown;

pub use collect::rows;
pub use row::{RankRow, Throttle};
pub use run::{Run, RunFinding};
pub use time_breakdown::{ExcessTime, RankTimeBreakdown};
