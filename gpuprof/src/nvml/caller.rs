//! Makes calls one at a time, since they contend with the job for the driver's lock, and leaves
//! behind any that takes too long.
//!
//! Calls that overrun one after another may all be queued on that lock. So each gets twice the
//! turn of the one before, and a card whose calls overrun is left alone for a while.

use std::{
    collections::BTreeMap,
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::{Duration, Instant},
};

/// Longer than the slowest call to a healthy driver.
const TURN: Duration = Duration::from_millis(60);
const MOST_DOUBLINGS: u32 = 5;

type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Caller {
    helper: Option<Sender<Work>>,
    /// How many calls in a row have overrun.
    overruns: u32,
    /// The same for each card, with the time of the last.
    overruns_by_card: BTreeMap<u32, (u32, Instant)>,
}

/// A call that has been made.
pub struct Call<T> {
    started: Instant,
    result: Option<T>,
    late_result: Receiver<T>,
}

impl Caller {
    /// Returns when `work` is done, or has had its turn.
    pub fn call<T: Send + 'static>(
        &mut self,
        card: u32,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Call<T> {
        let started = Instant::now();
        let (done, late_result) = mpsc::channel();
        // With no thread to be had, the call goes unanswered, and is reported so.
        let _ = self
            .helper
            .get_or_insert_with(start_helper)
            .send(Box::new(move || drop(done.send(work()))));
        let result = late_result.recv_timeout(doubled_turn(self.overruns)).ok();
        if result.is_some() {
            self.heard_from(card);
        } else {
            (self.helper, self.overruns) = (None, self.overruns + 1);
            let earlier = self.overruns_by_card.get(&card).map_or(0, |&(count, _)| count);
            self.overruns_by_card.insert(card, (earlier + 1, Instant::now()));
        }
        Call { started, result, late_result }
    }

    /// Any answer, however late, shows that the driver's lock is not stuck.
    pub fn heard_from(&mut self, card: u32) {
        self.overruns = 0;
        self.overruns_by_card.remove(&card);
    }

    /// One overrun may be the fault of its function, and costs the card's other questions nothing.
    pub fn is_resting(&self, card: u32) -> bool {
        let overruns = self.overruns_by_card.get(&card);
        overruns.is_some_and(|&(count, last)| count > 1 && last.elapsed() < doubled_turn(count))
    }

    pub fn has_overrun(&self, card: u32) -> bool {
        self.overruns_by_card.contains_key(&card)
    }
}

fn doubled_turn(times: u32) -> Duration {
    TURN * (1 << times.min(MOST_DOUBLINGS))
}

impl<T> Call<T> {
    /// The result, if it has come.
    pub fn take(&mut self) -> Option<T> {
        self.result.take().or_else(|| self.late_result.try_recv().ok())
    }

    pub fn age(&self) -> Duration {
        self.started.elapsed()
    }
}

fn start_helper() -> Sender<Work> {
    let (sender, queue) = mpsc::channel::<Work>();
    let _ = thread::Builder::new()
        .name("nvml call".into())
        .spawn(|| queue.into_iter().for_each(|work| work()));
    sender
}
