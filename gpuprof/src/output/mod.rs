//! Turns analysis into text and pictures.

pub mod folded;
mod labels;
pub mod summary;
pub mod svg;
