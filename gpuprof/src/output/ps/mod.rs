//! The processes on each GPU, for people and as JSON.

mod json;
mod listing;
mod text;

pub use json::json;
pub use listing::Listing;
pub use text::text;
