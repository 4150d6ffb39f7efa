//! The rules for what looks like a secret, in command lines, source code and variables.

pub mod arguments;
pub mod code;

pub use arguments::{Masking, names_secret};
pub use code::mask_text;
