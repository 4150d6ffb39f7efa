//! Reads the GPUs once.

use std::{sync::mpsc, thread};

use super::{
    failure::Failure,
    poller::Poller,
    scheduled_query::{HANG_TIMEOUT, INIT_TIMEOUT},
};
use crate::{
    clock::Clock,
    problem::Problem,
    recording::{Metric, Record, SECOND},
};

/// Load by process is the mean over this time. Each sample credits one process, so it takes
/// several.
const LOOK_BACK: u64 = 2 * SECOND;

/// Each GPU, one reading of it, and its processes. Only the `wanted` metrics are queried.
pub fn survey(wanted: impl Fn(Metric) -> bool) -> Result<Vec<Record>, Problem> {
    let (started, start) = mpsc::channel();
    let _ = thread::Builder::new()
        .name("nvml".into())
        .spawn(move || drop(started.send(Poller::start(Clock::starting_now(), LOOK_BACK))));
    let mut poller =
        start.recv_timeout(INIT_TIMEOUT).map_err(|_| Failure::TimedOut.problem())??;

    // Any other call would queue behind a card that is waking.
    poller.query_once(|metric| metric == Metric::Access, INIT_TIMEOUT);
    poller.query_once(|metric| metric != Metric::Access && wanted(metric), HANG_TIMEOUT);
    poller.report_unanswered();
    poller.clear_gaps(|metric| !wanted(metric));
    Ok(poller.take_records())
}
