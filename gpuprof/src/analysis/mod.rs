//! Answers drawn from records. Nothing here knows where they came from.

mod gpu;
mod lines;
mod names;
mod profile;
mod prune;
mod snapshot;
mod views;

pub use gpu::Gpu;
pub use lines::{Line, by_line, library_path};
pub use profile::Profile;
pub use snapshot::{Group, group_alike};
pub use views::{Node, Unit, View};
