//! Reads the GPUs throughout a recording, on a thread of its own.

use std::{
    collections::BTreeSet,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError},
    thread,
    time::{Duration, Instant},
};

use super::{poller::Poller, queries::Schedule, scheduled_query::ScheduledQuery};
use crate::{
    clock::Clock,
    recording::{Gap, Metric, Record, Topic},
};

const PERIOD: Duration = Duration::from_millis(100);
/// How long the last readings may delay the end of a recording, and how much of that is for new
/// queries.
const STOP_TIMEOUT: Duration = Duration::from_millis(300);
const FINAL_QUERY_TIME: Duration = Duration::from_millis(100);
const NOTABLE_DELAY: Duration = Duration::from_secs(1);
const RATE_LIMIT_NOTE: &str = "NVML's calls about processes are slow, so it was asked less often, \
    to spare the job. Load and memory by process are rougher, and brief processes may be missed";
const NOT_STARTED_NOTE: &str =
    "NVML had not finished starting; record for longer, or see whether nvidia-smi works";

pub struct Monitor {
    records: Receiver<Record>,
    /// Dropped to request the last readings.
    running: Option<Sender<()>>,
    has_received: bool,
}

impl Monitor {
    pub fn start(clock: Clock) -> std::io::Result<Self> {
        let (output, records) = mpsc::channel();
        let (running, stop) = mpsc::channel();
        // The recorder may have stopped waiting.
        let send = move |record| drop(output.send(record));
        thread::Builder::new().name("nvml".into()).spawn(move || poll(clock, send, stop))?;
        Ok(Self { records, running: Some(running), has_received: false })
    }

    /// What has arrived since the last call.
    pub fn take(&mut self) -> Vec<Record> {
        let records: Vec<_> = self.records.try_iter().collect();
        self.has_received |= !records.is_empty();
        records
    }

    /// Ends the polling, and returns what is left.
    pub fn stop(&mut self) -> Vec<Record> {
        self.running = None;
        let deadline = Instant::now() + STOP_TIMEOUT;
        let mut records = Vec::new();
        loop {
            match self.records.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(record) => records.push(record),
                Err(RecvTimeoutError::Disconnected) => return records,
                Err(RecvTimeoutError::Timeout) => break,
            }
        }
        records.push(if self.has_received || !records.is_empty() {
            Record::note(Topic::General, "NVML stopped answering, so GPU readings end early".into())
        } else {
            Record::note(Topic::NoDevices, NOT_STARTED_NOTE.into())
        });
        records
    }
}

/// Sends records until `stop` is closed.
fn poll(clock: Clock, send: impl Fn(Record), stop: Receiver<()>) {
    let mut poller = match Poller::start(clock, 0) {
        Ok(poller) => poller,
        Err(problem) => {
            return send(Record::note(
                Topic::NoDevices,
                format!("{}; try: {}", problem.what_and_why(), problem.fix),
            ));
        }
    };
    let mut noted = BTreeSet::new();
    let mut report = |poller: &mut Poller| {
        poller.take_records().into_iter().chain(notes(poller, &mut noted)).for_each(&send)
    };
    let mut has_noted_rate_limit = false;
    for round in 0.. {
        poller.round(|query| is_due(query, round), || stop.try_recv() == Err(TryRecvError::Empty));
        report(&mut poller);
        if !has_noted_rate_limit && poller.rate_limit_delay() > NOTABLE_DELAY {
            has_noted_rate_limit = true;
            send(Record::note(Topic::General, RATE_LIMIT_NOTE.into()));
        }
        if stop.recv_timeout(PERIOD) != Err(RecvTimeoutError::Timeout) {
            break;
        }
    }

    let deadline = Instant::now() + FINAL_QUERY_TIME;
    let has_time = || Instant::now() < deadline;
    let is_regular =
        |query: &ScheduledQuery| matches!(query.schedule, Schedule::Once | Schedule::Every(_));
    poller.round(is_regular, has_time);
    while poller.is_running() && has_time() {
        thread::sleep(Duration::from_millis(10));
        poller.round(|_| false, has_time);
    }
    poller.report_unanswered();
    report(&mut poller);
}

fn is_due(query: &ScheduledQuery, round: u32) -> bool {
    // The GPUs take turns, so that the driver's lock is never held for long.
    let is_its_round = |period| round % period == (query.gpu + 1) % period;
    match query.schedule {
        Schedule::Once => true,
        Schedule::Every(period) => query.is_new || is_its_round(period),
        Schedule::Rarely(period) => is_its_round(period),
        Schedule::Never => false,
    }
}

/// Notes of the new gaps that could hide the job's use of a GPU. GPUs with the same gap share one.
fn notes(poller: &Poller, noted: &mut BTreeSet<(u32, Metric)>) -> Vec<Record> {
    let is_new =
        |index, gap: &Gap| gap.metric().is_essential() && noted.insert((index, gap.metric()));
    let sentences = Gap::explain_by_gpu(poller.devices(), is_new);
    sentences.into_iter().map(|text| Record::note(Topic::General, text)).collect()
}
