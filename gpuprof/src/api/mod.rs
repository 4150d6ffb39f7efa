//! The library's public types. They wrap the private ones, so that those are free to change.
//!
//! `public-api.txt` lists all that is public, and a test fails when that changes.

mod error;
mod profile;
mod reader;
pub mod records;
mod report;
#[cfg(test)]
mod surface;
#[cfg(test)]
mod tests;

pub use error::{Error, ErrorKind};
pub use profile::{Profile, WeightedStack};
pub use reader::{Recording, Records};
pub use report::{Finding, Report, Verdict};
