//! A growing file that survives a full disk.
//!
//! Bytes stay in memory until they are synced, since NFS may take a write and refuse it later.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    sync::{
        Arc,
        mpsc::{Receiver, channel},
    },
    thread,
    time::{Duration, Instant},
};

use crate::cli::outputs;

/// A sync is due after this long, or this many bytes.
const SYNC_PERIOD: Duration = Duration::from_secs(30);
const SYNC_BYTES: usize = 1 << 20;

/// Writing to it cannot fail. [`DurableFile::save`] passes the bytes on.
pub struct DurableFile {
    pub file: Arc<File>,
    /// The last write or sync error, until a sync succeeds.
    pub failure: Option<io::Error>,
    /// How many bytes of the file are synced.
    synced: u64,
    /// The bytes after those, and how many of them have been written.
    unsynced: Vec<u8>,
    written: usize,
    /// Whether bytes that were written but not synced may have been lost.
    needs_rewrite: bool,
    /// Whether the file still ends in bytes that have been dropped.
    needs_truncation: bool,
    sync: Option<RunningSync>,
    last_sync: Instant,
}

struct RunningSync {
    outcome: Receiver<io::Result<()>>,
    /// The bytes of `unsynced` that it makes safe. `None` if a failure has come in between.
    covers: Option<usize>,
}

impl Write for DurableFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unsynced.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl DurableFile {
    /// `file` must be empty.
    pub fn new(file: File) -> Self {
        Self {
            file: Arc::new(file),
            failure: None,
            synced: 0,
            unsynced: Vec::new(),
            written: 0,
            needs_rewrite: false,
            needs_truncation: false,
            sync: None,
            last_sync: Instant::now(),
        }
    }

    pub fn length(&self) -> u64 {
        self.synced + self.unsynced.len() as u64
    }

    pub fn synced(&self) -> u64 {
        self.synced
    }

    /// The bytes in memory.
    pub fn buffered(&self) -> u64 {
        self.unsynced.len() as u64
    }

    /// Writes what the file will take. It never waits for a sync.
    pub fn save(&mut self) {
        self.await_sync(Duration::ZERO);
        if let Err(error) = self.write_out() {
            return self.fail(error);
        }
        let is_due = self.written >= SYNC_BYTES || self.last_sync.elapsed() >= SYNC_PERIOD;
        if is_due || self.failure.is_some() {
            self.start_sync();
        }
    }

    /// Does nothing if one is running.
    pub fn start_sync(&mut self) {
        if self.sync.is_some() {
            return;
        }
        let (sender, outcome) = channel();
        let file = self.file.clone();
        let syncer = thread::Builder::new().name("sync".into());
        if syncer.spawn(move || sender.send(outputs::sync(&file))).is_ok() {
            self.sync = Some(RunningSync { outcome, covers: Some(self.written) });
        }
    }

    pub fn await_sync(&mut self, timeout: Duration) {
        let Some(sync) = &self.sync else { return };
        let Ok(outcome) = sync.outcome.recv_timeout(timeout) else { return };
        let covers = sync.covers;
        self.sync = None;
        self.last_sync = Instant::now();
        match (outcome, covers) {
            (Err(error), _) => self.fail(error),
            (Ok(()), Some(length)) => {
                self.unsynced = self.unsynced.split_off(length);
                self.synced += length as u64;
                self.written -= length;
                self.failure = None;
            }
            (Ok(()), None) => {}
        }
    }

    /// Returns once everything is synced. It drops this process's lock on the file.
    pub fn commit(&mut self) -> io::Result<()> {
        self.await_sync(Duration::MAX);
        self.write_out()?;
        outputs::close(self.file.try_clone()?)
    }

    /// Copies these bytes, from the file or from memory.
    pub fn copy_to(&self, mut start: u64, end: u64, copy: &mut impl Write) -> io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        while start < end.min(self.synced) {
            buffer.truncate((end.min(self.synced) - start) as usize);
            self.file.read_exact_at(&mut buffer, start)?;
            copy.write_all(&buffer)?;
            start += buffer.len() as u64;
        }
        let [start, end] = [start, end].map(|at| at.saturating_sub(self.synced) as usize);
        copy.write_all(&self.unsynced[start..end])
    }

    /// Replaces all before `offset` with `start`. The rest is taken into memory, and written over
    /// the file from its beginning, which takes no new room.
    pub fn restart_from(&mut self, offset: u64, mut start: Vec<u8>) -> io::Result<()> {
        self.copy_to(offset, self.length(), &mut start)?;
        self.unsynced = start;
        self.synced = 0;
        self.written = 0;
        self.needs_truncation = true;
        self.invalidate_sync();
        Ok(())
    }

    fn fail(&mut self, error: io::Error) {
        self.failure = Some(error);
        self.needs_rewrite = true;
        self.invalidate_sync();
    }

    fn invalidate_sync(&mut self) {
        self.sync.iter_mut().for_each(|sync| sync.covers = None);
    }

    fn write_out(&mut self) -> io::Result<()> {
        let mut outcome = self.write_rest();
        // Rewrite only once a write succeeds, or every failed attempt would repeat all of it.
        if outcome.is_ok() && std::mem::take(&mut self.needs_rewrite) {
            self.written = 0;
            outcome = self.write_rest();
        }
        if self.needs_truncation && self.written > 0 {
            self.file.set_len(self.synced + self.written as u64)?;
            self.needs_truncation = false;
        }
        outcome
    }

    fn write_rest(&mut self) -> io::Result<()> {
        while self.written < self.unsynced.len() {
            let offset = self.synced + self.written as u64;
            match self.file.write_at(&self.unsynced[self.written..], offset)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                length => self.written += length,
            }
        }
        Ok(())
    }
}
