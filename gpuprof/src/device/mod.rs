//! Reads the GPUs through NVML, on a thread of its own: NVML's calls can be slow, or hang.

mod nvml;

use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use crate::{
    clock::Clock,
    recording::{Record, Topic},
};

/// How long the last readings may delay the end of a recording.
const PATIENCE: Duration = Duration::from_millis(250);

pub struct Monitor {
    records: Receiver<Record>,
    /// Dropped to ask for the last readings.
    running: Option<Sender<()>>,
    has_heard: bool,
}

impl Monitor {
    pub fn start(clock: Clock) -> std::io::Result<Self> {
        let (output, records) = mpsc::channel();
        let (running, stop) = mpsc::channel();
        thread::Builder::new()
            .name("nvml".into())
            .spawn(move || nvml::poll(clock, output, stop))?;
        Ok(Self { records, running: Some(running), has_heard: false })
    }

    /// What has arrived since the last call.
    pub fn take(&mut self) -> Vec<Record> {
        let records: Vec<_> = self.records.try_iter().collect();
        self.has_heard |= !records.is_empty();
        records
    }

    /// Ends the polling, and returns what is left.
    pub fn stop(&mut self) -> Vec<Record> {
        self.running = None;
        let deadline = Instant::now() + PATIENCE;
        let mut records = Vec::new();
        loop {
            match self.records.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(record) => records.push(record),
                Err(RecvTimeoutError::Disconnected) => return records,
                Err(RecvTimeoutError::Timeout) => break,
            }
        }
        records.push(if self.has_heard || !records.is_empty() {
            Record::note(Topic::General, "NVML stopped answering, so GPU readings end early".into())
        } else {
            Record::note(
                Topic::NoDevices,
                "NVML had not finished starting; record for longer".into(),
            )
        });
        records
    }
}
