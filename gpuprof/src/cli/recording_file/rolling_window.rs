//! `record --keep`: drops a recording's oldest segments as it grows.
//!
//! The rest is copied to a new file, which then takes the name. So the name always leads to a whole
//! recording, whenever the recorder or the host dies.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use super::durable_file::DurableFile;
use crate::{
    capture::as_invoker,
    cli::{
        messages::{file_error, quoted},
        output_prefix::mark_as_being_written,
        outputs::{check_links, create_new},
    },
    recording::{Curves, Record, SECOND, Writer, header},
};

/// The window may grow by 1/`SLACK` of its length before it is trimmed.
const SLACK: u64 = 4;
/// What is copied at one checkpoint, beyond what was added since the last. It is held in memory.
const MAX_COPY_BYTES: u64 = 4 << 20;
/// How long one checkpoint may wait for a sync.
const SYNC_TIMEOUT: Duration = Duration::from_millis(20);

pub struct RollingWindow {
    path: PathBuf,
    window: u64,
    /// When each segment in the file starts, and at which byte.
    segments: VecDeque<(u64, u64)>,
    curves: Curves,
    successor: Option<NextFile>,
    /// At the last checkpoint.
    length: u64,
    has_failed: bool,
}

/// The file that is to take over.
struct NextFile {
    storage: DurableFile,
    /// How many segments it leaves out, and the first byte that it still lacks.
    dropped: usize,
    copied_to: u64,
    /// Its length when it first caught up. That much must be synced before the rename.
    caught_up_at: Option<u64>,
}

impl RollingWindow {
    pub fn new(path: &Path, window: u64, writer: &mut Writer<DurableFile>) -> Self {
        writer.segment_length = writer.segment_length.min(window / SLACK).max(SECOND);
        let length = header().len() as u64;
        let segments = [(0, length)].into();
        Self {
            path: path.into(),
            window,
            segments,
            curves: Curves::default(),
            successor: None,
            length,
            has_failed: false,
        }
    }

    pub fn write(&mut self, record: &Record, writer: &mut Writer<DurableFile>) -> io::Result<()> {
        self.curves.add(record);
        let Record::Checkpoint(checkpoint) = record else { return writer.write(record) };
        let ends_segment = writer.would_end_segment(checkpoint.time);
        if ends_segment || checkpoint.is_last {
            self.curves.records().try_for_each(|curve| writer.write(&curve))?;
        }
        writer.write(record)?;
        self.segments.extend(ends_segment.then_some((checkpoint.time, writer.file.length())));
        Ok(())
    }

    /// Call after each checkpoint. On a full disk, the window shrinks to fit `max_buffered` bytes.
    pub fn trim(&mut self, now: u64, storage: &mut DurableFile, max_buffered: u64) {
        let added = storage.length() - std::mem::replace(&mut self.length, storage.length());
        if storage.failure.is_some() {
            self.cancel_copy();
            // There is no room for a copy, so the window is moved within the file.
            let fits = |&(_, byte): &(u64, u64)| self.length - byte <= max_buffered;
            let too_many =
                self.segments.iter().position(fits).filter(|_| storage.buffered() > max_buffered);
            if let Some(dropped) = self.expired_segments(now).max(too_many)
                && fits(&self.segments[dropped])
                && storage.restart_from(self.segments[dropped].1, header()).is_ok()
            {
                storage.save();
                self.forget(dropped, storage);
            }
            return;
        }
        let has_ended_segment = self.segments.back().is_some_and(|&(start, _)| start == now);
        if (has_ended_segment || self.successor.is_some())
            && let Err(error) = self.continue_copy(now, MAX_COPY_BYTES + added, storage)
        {
            self.cancel_copy();
            if !std::mem::replace(&mut self.has_failed, true) {
                let name = quoted(&self.path);
                let why = file_error(&error);
                say!("warning: cannot drop the start of {name}: {why}; it grows until that works.");
            }
        }
    }

    pub fn cancel_copy(&mut self) {
        self.successor = None;
        let path = &self.path;
        let _ =
            as_invoker(|| check_links(path).and_then(|()| fs::remove_file(successor_path(path))));
    }

    fn continue_copy(
        &mut self,
        now: u64,
        allowance: u64,
        storage: &mut DurableFile,
    ) -> io::Result<()> {
        let Some(mut successor) =
            self.successor.take().map(Ok).or_else(|| self.start_copy(now)).transpose()?
        else {
            return Ok(());
        };
        let copy = &mut successor.storage;
        copy.await_sync(Duration::ZERO);
        let end = self.length.min(successor.copied_to + allowance.saturating_sub(copy.buffered()));
        storage.copy_to(successor.copied_to, end, copy)?;
        successor.copied_to = end;
        copy.save();
        let is_whole = end == self.length;
        if is_whole && copy.synced() < *successor.caught_up_at.get_or_insert(copy.length()) {
            copy.start_sync();
            copy.await_sync(SYNC_TIMEOUT);
        }
        if let Some(error) = copy.failure.take() {
            return Err(error);
        }
        if !is_whole || Some(copy.synced()) < successor.caught_up_at {
            self.successor = Some(successor);
            return Ok(());
        }

        let path = &self.path;
        let file = &*storage.file;
        mark_as_being_written(&copy.file);
        as_invoker(|| rename_successor(path, file))??;
        *storage = successor.storage;
        self.forget(successor.dropped, storage);
        self.has_failed = false;
        Ok(())
    }

    /// How many segments lie before the window. `None` while that is too little to drop.
    fn expired_segments(&self, now: u64) -> Option<usize> {
        let oldest = now.checked_sub(self.window)?;
        let count = self.segments.iter().rposition(|&(start, _)| start <= oldest)?;
        let length = self.segments[count].0 - self.segments[0].0;
        (count > 0 && length + SECOND > self.window / SLACK).then_some(count)
    }

    fn start_copy(&self, now: u64) -> Option<io::Result<NextFile>> {
        let dropped = self.expired_segments(now)?;
        let path = &self.path;
        let create = || {
            check_links(path)?;
            let _ = fs::remove_file(successor_path(path));
            create_new(&successor_path(path))
        };
        Some(as_invoker(create).flatten().and_then(|file| {
            let mut storage = DurableFile::new(file);
            storage.write_all(&header())?;
            Ok(NextFile {
                storage,
                dropped,
                copied_to: self.segments[dropped].1,
                caught_up_at: None,
            })
        }))
    }

    /// `storage` no longer has the first `dropped` segments.
    fn forget(&mut self, dropped: usize, storage: &DurableFile) {
        self.segments.drain(..dropped);
        self.segments.iter_mut().for_each(|(_, byte)| *byte -= self.length - storage.length());
        self.length = storage.length();
    }
}

fn successor_path(path: &Path) -> PathBuf {
    path.with_added_extension("next")
}

/// Renames the successor to `path`, unless that no longer names `file`.
fn rename_successor(path: &Path, file: &File) -> io::Result<()> {
    let own = file.metadata()?;
    check_links(path)?;
    match path.symlink_metadata() {
        Ok(named) if (named.dev(), named.ino()) != (own.dev(), own.ino()) => {
            Err(io::Error::other("another file has taken its name"))
        }
        _ => fs::rename(successor_path(path), path),
    }
}
