//! Demangles C++ symbols, spelt as by `c++filt` and torch.profiler.
//!
//! The job chooses its symbols, and other demanglers can take time exponential in one's length, with
//! no way to be stopped. This parser does not backtrack, and the printer counts its steps.

mod ast;
mod codes;
mod cursor;
mod parser;
mod printer;
#[cfg(test)]
mod tests;

pub use printer::Detail;

/// `None` if it is malformed, nests too deeply, or gives a name of over `max_bytes` bytes.
pub fn cpp(symbol: &str, detail: Detail, max_bytes: usize) -> Option<String> {
    let (nodes, root) = parser::parse(symbol)?;
    printer::print(&nodes, root, detail, max_bytes)
}
