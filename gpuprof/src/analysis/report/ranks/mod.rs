//! The ranks of distributed jobs, side by side.

mod habits;
mod row;
mod run;

pub use habits::{Excess, RankTimeBreakdown};
pub use row::{RankRow, Throttle, rows};
pub use run::Run;
