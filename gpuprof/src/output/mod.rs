//! Turns analysis into text and pictures.

pub mod dump;
pub mod folded;
mod labels;
pub mod summary;
pub mod svg;
