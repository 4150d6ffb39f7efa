//! Runs NVML calls on a worker thread, one at a time, since they contend with the job for the
//! driver's lock. A call that times out keeps its thread, and the next call gets a new one.
//!
//! Consecutive timeouts may all be queued on that lock. So the timeout doubles each time, and a
//! card whose calls time out is not queried for a while.

use std::{
    collections::BTreeMap,
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::{Duration, Instant},
};

/// Longer than the slowest call to a healthy driver.
const TIMEOUT: Duration = Duration::from_millis(60);
const MAX_DOUBLINGS: u32 = 5;

type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct CallRunner {
    worker: Option<Sender<Work>>,
    /// How many calls in a row have timed out.
    timeouts: u32,
    /// The same for each card, with the time of the last.
    timeouts_by_card: BTreeMap<u32, (u32, Instant)>,
}

/// A call whose result may not have come yet.
pub struct PendingCall<T> {
    started: Instant,
    result: Option<T>,
    late_result: Receiver<T>,
}

impl CallRunner {
    /// Returns when `work` is done, or has timed out.
    pub fn call<T: Send + 'static>(
        &mut self,
        card: u32,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> PendingCall<T> {
        let started = Instant::now();
        let (done, late_result) = mpsc::channel();
        // If no thread can be started, the call is reported as timed out.
        let _ = self
            .worker
            .get_or_insert_with(start_worker)
            .send(Box::new(move || drop(done.send(work()))));
        let result = late_result.recv_timeout(doubled_timeout(self.timeouts)).ok();
        if result.is_some() {
            self.reset_backoff(card);
        } else {
            self.worker = None;
            self.timeouts += 1;
            let earlier = self.timeouts_by_card.get(&card).map_or(0, |&(count, _)| count);
            self.timeouts_by_card.insert(card, (earlier + 1, Instant::now()));
        }
        PendingCall { started, result, late_result }
    }

    /// Any response, however late, shows that the driver's lock is not stuck.
    pub fn reset_backoff(&mut self, card: u32) {
        self.timeouts = 0;
        self.timeouts_by_card.remove(&card);
    }

    /// One timeout may be the fault of its function, so it does not delay the card's other queries.
    pub fn is_backing_off(&self, card: u32) -> bool {
        let timeouts = self.timeouts_by_card.get(&card);
        timeouts.is_some_and(|&(count, last)| count > 1 && last.elapsed() < doubled_timeout(count))
    }

    pub fn has_timed_out(&self, card: u32) -> bool {
        self.timeouts_by_card.contains_key(&card)
    }
}

fn doubled_timeout(times: u32) -> Duration {
    TIMEOUT * (1 << times.min(MAX_DOUBLINGS))
}

impl<T> PendingCall<T> {
    /// The result, if it has come.
    pub fn take(&mut self) -> Option<T> {
        self.result.take().or_else(|| self.late_result.try_recv().ok())
    }

    pub fn age(&self) -> Duration {
        self.started.elapsed()
    }
}

fn start_worker() -> Sender<Work> {
    let (sender, queue) = mpsc::channel::<Work>();
    let _ = thread::Builder::new()
        .name("nvml call".into())
        .spawn(|| queue.into_iter().for_each(|work| work()));
    sender
}
