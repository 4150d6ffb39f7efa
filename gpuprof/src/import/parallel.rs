//! A parallel map that streams its results in order, and holds at most two for each thread.

use std::{num::NonZero, sync::mpsc::sync_channel, thread};

/// As much as the main thread has, since a deep call stack is freed by recursion.
pub const READER_STACK_BYTES: usize = 8 << 20;
const MAX_THREADS: usize = 16;
/// Reading a large trace takes hundreds of megabytes.
const MAX_THREADS_FOR_TRACES: usize = 4;

/// It stops at the first error of `take`. The caller does the work of a thread that cannot be started.
pub fn map_in_order<I: Sync, T: Send, E>(
    items: &[I],
    reads_traces: bool,
    work: impl Fn(&I) -> T + Sync,
    mut take: impl FnMut(usize, T) -> Result<(), E>,
) -> Result<(), E> {
    let limit = if reads_traces { MAX_THREADS_FOR_TRACES } else { MAX_THREADS };
    let count = thread::available_parallelism().map_or(1, NonZero::get).min(limit).min(items.len());
    if count <= 1 {
        return items.iter().enumerate().try_for_each(|(index, item)| take(index, work(item)));
    }
    thread::scope(|scope| {
        let spawn_worker = |first| {
            let (sender, results) = sync_channel(1);
            let work = &work;
            let builder = thread::Builder::new().stack_size(READER_STACK_BYTES);
            let mut own = items.iter().skip(first).step_by(count);
            builder
                .spawn_scoped(scope, move || own.try_for_each(|item| sender.send(work(item)).ok()))
                .ok()
                .map(|_| results)
        };
        let workers = Vec::from_iter((0..count).map(spawn_worker));
        items.iter().enumerate().try_for_each(|(index, item)| match &workers[index % count] {
            Some(results) => take(index, results.recv().expect("a reading thread has panicked")),
            None => take(index, work(item)),
        })
    })
}
