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

use super::{
    file_error,
    outputs::{check_links, create_new},
    quoted,
    stem::mark_as_being_written,
    storage::Storage,
};
use crate::{
    capture::as_invoker,
    recording::{Curves, Record, SECOND, Writer, header},
};

/// The window may grow by one part in so many before it is cut back.
const SLACK: u64 = 4;
/// What is copied at one checkpoint, beyond what was added since the last. It is held in memory.
const COPIED_AT_ONCE: u64 = 4 << 20;
/// For the disk, at one checkpoint.
const PATIENCE: Duration = Duration::from_millis(20);

pub struct Flight {
    path: PathBuf,
    window: u64,
    /// When each segment in the file starts, and at which byte.
    segments: VecDeque<(u64, u64)>,
    curves: Curves,
    successor: Option<Successor>,
    /// At the last checkpoint.
    length: u64,
    has_failed: bool,
}

/// The file that is to take over.
struct Successor {
    storage: Storage,
    /// How many segments it leaves out, and the first byte that it still lacks.
    dropped: usize,
    copied_to: u64,
    /// Its length when it first had all. That much must outlast a crash of the host.
    first_whole: Option<u64>,
}

impl Flight {
    pub fn new(path: &Path, window: u64, writer: &mut Writer<Storage>) -> Self {
        writer.segment_length = writer.segment_length.min(window / SLACK).max(SECOND);
        let length = header().len() as u64;
        let (curves, successor, has_failed) = Default::default();
        let segments = [(0, length)].into();
        Self { path: path.into(), window, segments, curves, successor, length, has_failed }
    }

    pub fn write(&mut self, record: &Record, writer: &mut Writer<Storage>) -> io::Result<()> {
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

    /// Call after each checkpoint. The window shrinks before more than `most_held` bytes are in memory.
    pub fn cut_back(&mut self, now: u64, storage: &mut Storage, most_held: u64) {
        let added = storage.length() - std::mem::replace(&mut self.length, storage.length());
        if storage.failure.is_some() {
            self.abandon();
            // There is no room for a copy, so the window is moved within the file.
            let fits = |&(_, byte): &(u64, u64)| self.length - byte <= most_held;
            let too_many =
                self.segments.iter().position(fits).filter(|_| storage.held() > most_held);
            if let Some(dropped) = self.outdated(now).max(too_many)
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
            && let Err(error) = self.copy_on(now, COPIED_AT_ONCE + added, storage)
        {
            self.abandon();
            if !std::mem::replace(&mut self.has_failed, true) {
                let name = quoted(&self.path);
                let why = file_error(&error);
                say!("warning: cannot drop the start of {name}: {why}; it grows until that works.");
            }
        }
    }

    pub fn abandon(&mut self) {
        self.successor = None;
        let path = &self.path;
        let _ = as_invoker(|| check_links(path).and_then(|()| fs::remove_file(next_to(path))));
    }

    fn copy_on(&mut self, now: u64, allowance: u64, storage: &mut Storage) -> io::Result<()> {
        let Some(mut successor) =
            self.successor.take().map(Ok).or_else(|| self.begin(now)).transpose()?
        else {
            return Ok(());
        };
        let copy = &mut successor.storage;
        copy.await_sync(Duration::ZERO);
        let end = self.length.min(successor.copied_to + allowance.saturating_sub(copy.held()));
        storage.copy_to(successor.copied_to, end, copy)?;
        successor.copied_to = end;
        copy.save();
        let is_whole = end == self.length;
        if is_whole && copy.synced() < *successor.first_whole.get_or_insert(copy.length()) {
            copy.start_sync();
            copy.await_sync(PATIENCE);
        }
        if let Some(error) = copy.failure.take() {
            return Err(error);
        }
        if !is_whole || Some(copy.synced()) < successor.first_whole {
            self.successor = Some(successor);
            return Ok(());
        }

        let path = &self.path;
        let file = &*storage.file;
        mark_as_being_written(&copy.file);
        as_invoker(|| take_name(path, file))??;
        *storage = successor.storage;
        self.forget(successor.dropped, storage);
        self.has_failed = false;
        Ok(())
    }

    /// How many segments lie before the window. `None` while that is too little to drop.
    fn outdated(&self, now: u64) -> Option<usize> {
        let oldest = now.checked_sub(self.window)?;
        let count = self.segments.iter().rposition(|&(start, _)| start <= oldest)?;
        let length = self.segments[count].0 - self.segments[0].0;
        (count > 0 && length + SECOND > self.window / SLACK).then_some(count)
    }

    fn begin(&self, now: u64) -> Option<io::Result<Successor>> {
        let dropped = self.outdated(now)?;
        let path = &self.path;
        let create = || {
            check_links(path)?;
            let _ = fs::remove_file(next_to(path));
            create_new(&next_to(path))
        };
        Some(as_invoker(create).flatten().and_then(|file| {
            let mut storage = Storage::new(file);
            storage.write_all(&header())?;
            Ok(Successor {
                storage,
                dropped,
                copied_to: self.segments[dropped].1,
                first_whole: None,
            })
        }))
    }

    /// `storage` no longer has the first `dropped` segments.
    fn forget(&mut self, dropped: usize, storage: &Storage) {
        self.segments.drain(..dropped);
        self.segments.iter_mut().for_each(|(_, byte)| *byte -= self.length - storage.length());
        self.length = storage.length();
    }
}

fn next_to(path: &Path) -> PathBuf {
    path.with_added_extension("next")
}

/// Gives `path` to the successor of `file`.
fn take_name(path: &Path, file: &File) -> io::Result<()> {
    let own = file.metadata()?;
    check_links(path)?;
    match path.symlink_metadata() {
        Ok(named) if (named.dev(), named.ino()) != (own.dev(), own.ino()) => {
            Err(io::Error::other("another file has taken its name"))
        }
        _ => fs::rename(next_to(path), path),
    }
}
