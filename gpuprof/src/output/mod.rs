//! Renders the results of analysis as text, JSON, pictures and exports.

pub mod calls;
mod cuda;
mod devices;
pub mod diff;
pub mod doctor;
pub mod dump;
pub mod folded;
pub mod json;
pub mod labels;
pub mod memory;
pub mod operations;
pub mod page;
pub mod perfetto;
pub mod pprof;
pub mod ps;
pub mod report;
pub mod rows;
pub mod summary;
pub mod svg;
pub mod top;
