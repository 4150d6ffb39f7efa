//! Reads the GPUs once.

use std::{sync::mpsc, thread};

use super::{
    failure::Failure,
    poller::Poller,
    task::{HUNG, LONGEST_START},
};
use crate::{
    clock::Clock,
    problem::Problem,
    recording::{Metric, Record, SECOND},
};

/// Load by process is the mean over this time. Each sample credits only one, so it takes several.
const LOOK_BACK: u64 = 2 * SECOND;

/// Each GPU, one reading of it, and its processes. Only the `wanted` metrics are asked for.
pub fn survey(wanted: impl Fn(Metric) -> bool) -> Result<Vec<Record>, Problem> {
    let (started, start) = mpsc::channel();
    let _ = thread::Builder::new()
        .name("nvml".into())
        .spawn(move || drop(started.send(Poller::start(Clock::starting_now(), LOOK_BACK))));
    let mut poller =
        start.recv_timeout(LONGEST_START).map_err(|_| Failure::NoAnswer.problem())??;

    // Any other call would queue behind a card that is waking.
    poller.ask_once(|metric| metric == Metric::Access, LONGEST_START);
    poller.ask_once(|metric| metric != Metric::Access && wanted(metric), HUNG);
    poller.give_up();
    poller.forgive(|metric| !wanted(metric));
    Ok(poller.take_records())
}
