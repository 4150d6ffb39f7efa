//! Demangles C++ symbols, whose cost in time and in length can be exponential in their own.

mod fuse;

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// PyTorch's lambdas nest deeper than the default.
const DEEPEST: u32 = 256;
/// Of CPU time. PyTorch's longest symbols take about a millisecond.
const PATIENCE: Duration = Duration::from_millis(100);
/// A pause of a virtual machine can count as CPU time, so one overdue try proves nothing.
const TRIES: usize = 2;
/// Once so many tries have taken that long, the other symbols stay as they are.
const MOST_OVERDUE: u32 = 50;

/// `None` if it is malformed, takes too long, or gives a name of over `longest` bytes.
pub fn cpp(symbol: &str, options: DemangleOptions, longest: usize) -> Option<String> {
    static OVERDUE: AtomicU32 = AtomicU32::new(0);
    if !symbol.starts_with("_Z") || OVERDUE.load(Relaxed) >= MOST_OVERDUE {
        return None;
    }
    let demangle = |symbol: &[u8]| {
        let parsed =
            Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(DEEPEST));
        let mut name = Bounded { text: String::new(), longest };
        parsed.ok()?.structured_demangle(&mut name, &options.recursion_limit(DEEPEST)).ok()?;
        Some(name.text)
    };
    // A fault in the demangler must not end the recording.
    let attempt = |symbol: &[u8]| catch_unwind(AssertUnwindSafe(|| demangle(symbol))).ok()?;
    (0..TRIES).find_map(|_| {
        let outcome = fuse::parse_within(PATIENCE, symbol.as_bytes(), attempt);
        OVERDUE.fetch_add(outcome.is_none().into(), Relaxed);
        outcome
    })?
}

struct Bounded {
    text: String,
    longest: usize,
}

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.text.push_str(text);
        (self.text.len() <= self.longest).then_some(()).ok_or(fmt::Error)
    }
}
