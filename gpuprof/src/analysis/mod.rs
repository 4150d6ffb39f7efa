//! Answers drawn from records. Nothing here knows where they came from.

mod gpu;
mod lines;
mod names;
mod profile;
mod views;

pub use gpu::Gpu;
pub use lines::{Line, by_line, library_path};
pub use profile::Profile;
pub use views::{Node, Unit, View};
