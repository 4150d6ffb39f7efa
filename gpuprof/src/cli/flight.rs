//! `record --keep`: drops a recording's oldest segments as it grows.
//!
//! The rest is copied to a new file, which then takes the name. So the name always leads to a whole
//! recording, whenever the recorder or the host dies.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, Seek, Write},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::mpsc::{Receiver, channel},
    thread,
    time::Duration,
};

use super::{file_error, outputs::check_links, quoted, stem::mark_as_being_written};
use crate::{
    capture::as_invoker,
    recording::{Curves, Record, SECOND, Writer, header},
};

/// The window may grow by one part in so many before it is cut back.
const SLACK: u64 = 4;
/// What is copied at one checkpoint, beyond what was added since the last. More would hold up the events.
const COPIED_AT_ONCE: u64 = 16 << 20;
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
    file: File,
    /// How many segments it leaves out, and the first byte that it still lacks.
    dropped: usize,
    copied_to: u64,
    syncing: Option<Receiver<io::Result<()>>>,
}

impl Successor {
    /// Whether what it had at the first call would outlast a crash of the host.
    fn is_on_disk(&mut self) -> io::Result<bool> {
        if self.syncing.is_none() {
            let ((sender, receiver), file) = (channel(), self.file.try_clone()?);
            // Closing any descriptor drops the file's lock, so that comes before the answer.
            thread::Builder::new().spawn(move || {
                let synced = file.sync_data();
                drop(file);
                sender.send(synced)
            })?;
            self.syncing = Some(receiver);
        }
        let answer = self.syncing.as_ref().and_then(|it| it.recv_timeout(PATIENCE).ok());
        answer.transpose().map(|answer| answer.is_some())
    }
}

impl Flight {
    pub fn new(path: &Path, window: u64, writer: &mut Writer<File>) -> Self {
        writer.segment_length = writer.segment_length.min(window / SLACK).max(SECOND);
        let length = header().len() as u64;
        let (curves, successor, has_failed) = Default::default();
        let segments = [(0, length)].into();
        Self { path: path.into(), window, segments, curves, successor, length, has_failed }
    }

    pub fn write(&mut self, record: &Record, writer: &mut Writer<File>) -> io::Result<()> {
        self.curves.add(record);
        let Record::Checkpoint(checkpoint) = record else { return writer.write(record) };
        let ends_segment = writer.would_end_segment(checkpoint.time);
        if ends_segment || checkpoint.is_last {
            self.curves.records().try_for_each(|curve| writer.write(&curve))?;
        }
        writer.write(record)?;
        if checkpoint.is_last {
            self.abandon();
            return Ok(());
        }

        let earlier = std::mem::replace(&mut self.length, writer.file.stream_position()?);
        let allowance = COPIED_AT_ONCE + (self.length - earlier);
        self.segments.extend(ends_segment.then_some((checkpoint.time, self.length)));
        if (ends_segment || self.successor.is_some())
            && let Err(error) = self.cut_back(checkpoint.time, allowance, &mut writer.file)
        {
            self.abandon();
            if !std::mem::replace(&mut self.has_failed, true) {
                let (name, why) = (quoted(&self.path), file_error(&error));
                say!("warning: cannot drop the start of {name}: {why}; it grows until that works.");
            }
        }
        Ok(())
    }

    fn cut_back(&mut self, now: u64, allowance: u64, file: &mut File) -> io::Result<()> {
        let Some(mut successor) =
            self.successor.take().map(Ok).or_else(|| self.begin(now)).transpose()?
        else {
            return Ok(());
        };
        let (end, mut buffer) =
            (self.length.min(successor.copied_to + allowance), vec![0; 1 << 16]);
        while successor.copied_to < end {
            buffer.truncate((end - successor.copied_to) as usize);
            file.read_exact_at(&mut buffer, successor.copied_to)?;
            successor.file.write_all(&buffer)?;
            successor.copied_to += buffer.len() as u64;
        }
        if end < self.length || !successor.is_on_disk()? {
            self.successor = Some(successor);
            return Ok(());
        }

        let length = successor.file.stream_position()?;
        let path = &self.path;
        mark_as_being_written(&successor.file);
        as_invoker(|| take_name(path, file))??;
        *file = successor.file;
        self.segments.drain(..successor.dropped);
        self.segments.iter_mut().for_each(|(_, byte)| *byte -= self.length - length);
        (self.length, self.has_failed) = (length, false);
        Ok(())
    }

    /// `None` while there is too little to drop.
    fn begin(&self, now: u64) -> Option<io::Result<Successor>> {
        let oldest = now.checked_sub(self.window)?;
        let dropped = self.segments.iter().rposition(|&(start, _)| start <= oldest)?;
        let (start, copied_to) = self.segments[dropped];
        let path = &self.path;
        let create = || {
            check_links(path)?;
            let _ = fs::remove_file(next_to(path));
            let mut file = File::create_new(next_to(path))?;
            file.write_all(&header()).map(|()| Successor {
                file,
                dropped,
                copied_to,
                syncing: None,
            })
        };
        (dropped > 0 && start - self.segments[0].0 + SECOND > self.window / SLACK)
            .then(|| as_invoker(create)?)
    }

    fn abandon(&mut self) {
        self.successor = None;
        let path = &self.path;
        let _ = as_invoker(|| check_links(path).and_then(|()| fs::remove_file(next_to(path))));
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
