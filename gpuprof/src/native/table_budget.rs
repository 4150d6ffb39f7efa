//! Limits the memory for the symbol and unwind tables of all mapped files, and collects warnings
//! about the files that could not be read.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashSet;

/// PyTorch with all of CUDA's libraries takes under a tenth of this.
const MAX_BYTES: u64 = 1 << 30;
/// A job with endless bad files must leave room for other notes.
const MAX_WARNINGS: usize = 10;

#[derive(Default)]
pub struct TableBudget {
    used_bytes: Cell<u64>,
    warnings: RefCell<Vec<String>>,
    warned_paths: RefCell<FxHashSet<String>>,
}

impl TableBudget {
    pub fn reserve(&self, bytes: u64) -> Result<(), String> {
        let total = self.used_bytes.get().checked_add(bytes).filter(|&total| total <= MAX_BYTES);
        self.used_bytes.set(total.ok_or("the tables of the job's files come to over 1 GiB")?);
        Ok(())
    }

    pub fn release(&self, bytes: u64) {
        self.used_bytes.set(self.used_bytes.get() - bytes);
    }

    /// Warns once for each path.
    pub fn warn(&self, path: &str, why: &str) {
        let mut warned = self.warned_paths.borrow_mut();
        if warned.len() > MAX_WARNINGS || warned.contains(path) {
            return;
        }
        let warning = match warned.len() {
            MAX_WARNINGS => "frames in further files lack names or callers".into(),
            _ => format!("frames in {path} lack names or callers: {why}"),
        };
        warned.insert(path.into());
        self.warnings.borrow_mut().push(warning);
    }

    pub fn take_warnings(&self) -> Vec<String> {
        self.warnings.take()
    }
}
