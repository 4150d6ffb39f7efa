//! Works on several files at a time, and hands the results over in order.

use std::{num::NonZero, sync::mpsc::sync_channel, thread};

const MOST_THREADS: usize = 16;
/// Reading a large trace takes hundreds of megabytes.
const MOST_FOR_TRACES: usize = 4;

pub fn in_order<I: Sync, T: Send, E>(
    items: &[I],
    are_heavy: bool,
    work: impl Fn(&I) -> T + Sync,
    mut take: impl FnMut(usize, T) -> Result<(), E>,
) -> Result<(), E> {
    let most = if are_heavy { MOST_FOR_TRACES } else { MOST_THREADS };
    let count = thread::available_parallelism().map_or(1, NonZero::get).min(most).min(items.len());
    if count <= 1 {
        return items.iter().enumerate().try_for_each(|(index, item)| take(index, work(item)));
    }
    thread::scope(|scope| {
        let start = |first| {
            let (sender, results) = sync_channel(1);
            let work = &work;
            // As much as the main thread has, since deep stacks are freed by recursion.
            let builder = thread::Builder::new().stack_size(8 << 20);
            let mut own = items.iter().skip(first).step_by(count);
            builder
                .spawn_scoped(scope, move || own.try_for_each(|item| sender.send(work(item)).ok()))
                .ok()
                .map(|_| results)
        };
        let workers = Vec::from_iter((0..count).map(start));
        items.iter().enumerate().try_for_each(|(index, item)| match &workers[index % count] {
            Some(results) => take(index, results.recv().expect("a reading thread has panicked")),
            None => take(index, work(item)),
        })
    })
}
