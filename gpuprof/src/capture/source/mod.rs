//! The stage that puts the source of the lines that matter into the recording.
//!
//! A code object's file name is any text that the job likes. So each file is read as the job itself
//! would read it. The whole file is masked before lines are cut from it, so an excerpt may begin inside
//! a string.

mod collector;
mod excerpts;
mod literals;
mod origins;
mod text;
mod wanted;

pub use collector::Sources;
