//! Finds which of a process's arguments are paths that exist, without waiting long for that.

use std::{
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use crate::capture::host::{mount_namespace::MountNamespace, named_files::existing_paths};

/// After a quiet time, a slow file system is waited for this long. Waits then take a twentieth of
/// the time at most, but for the few milliseconds that a healthy one needs.
const LONGEST_WAIT: Duration = Duration::from_millis(200);
const SHORTEST_WAIT: Duration = Duration::from_millis(3);
const TIME_PER_WAIT: u32 = 20;
/// Bounds the threads that a hung file system can keep.
const MAX_THREADS: usize = 16;

#[derive(Default)]
pub struct PathChecker {
    /// When the waits so far will have been made up for.
    repaid_at: Option<Instant>,
    /// Each thread holds a clone.
    threads: Arc<()>,
}

impl PathChecker {
    /// None of them, if there is no answer in time.
    pub fn existing(&mut self, handle: u32, names: Vec<String>) -> Vec<String> {
        if names.is_empty() || Arc::strong_count(&self.threads) > MAX_THREADS {
            return Vec::new();
        }
        let Some(namespace) = MountNamespace::of(handle, 0) else { return Vec::new() };
        let (sender, answer) = mpsc::channel();
        let count = self.threads.clone();
        // If it cannot start, the channel closes.
        let _ = thread::Builder::new().name("paths".into()).spawn(move || {
            let _ = sender.send(existing_paths(&namespace, names));
            drop(count);
        });

        let start = Instant::now();
        let repaid_at = self.repaid_at.map_or(start, |time| time.max(start));
        let wait = LONGEST_WAIT.saturating_sub((repaid_at - start) / TIME_PER_WAIT);
        let existing = answer.recv_timeout(wait.max(SHORTEST_WAIT)).unwrap_or_default();
        self.repaid_at = Some(repaid_at + start.elapsed().min(wait) * TIME_PER_WAIT);
        existing
    }
}
