//! The memory that the tables of all mapped files share, and what was refused.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashSet;

/// PyTorch with all of CUDA's libraries takes under a tenth of this.
const MOST_BYTES: u64 = 1 << 30;
const MOST_REFUSALS: usize = 10;

#[derive(Default)]
pub struct Allowance {
    used: Cell<u64>,
    refusals: RefCell<Vec<String>>,
    refused: RefCell<FxHashSet<String>>,
}

impl Allowance {
    /// Fails with the reason.
    pub fn take(&self, bytes: u64) -> Result<(), String> {
        let total = self.used.get().checked_add(bytes).filter(|&total| total <= MOST_BYTES);
        self.used.set(total.ok_or("the tables of the job's files come to over 1 GiB")?);
        Ok(())
    }

    pub fn give_back(&self, bytes: u64) {
        self.used.set(self.used.get() - bytes);
    }

    /// A job with endless bad files must leave room for other notes.
    pub fn refuse(&self, path: &str, why: &str) {
        let mut refused = self.refused.borrow_mut();
        if refused.len() > MOST_REFUSALS || refused.contains(path) {
            return;
        }
        let note = match refused.len() {
            MOST_REFUSALS => "frames in further files lack names or callers".into(),
            _ => format!("frames in {path} lack names or callers: {why}"),
        };
        refused.insert(path.into());
        self.refusals.borrow_mut().push(note);
    }

    pub fn take_refusals(&self) -> Vec<String> {
        self.refusals.take()
    }
}
