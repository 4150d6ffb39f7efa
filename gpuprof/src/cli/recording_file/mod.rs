//! The `.gpuprof` file that `record` writes, and what happens while its disk is full.

mod durable_file;
mod rolling_window;
#[cfg(test)]
mod tests;

use std::{
    borrow::Cow,
    ffi::OsStr,
    fs::{File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use durable_file::DurableFile;
use rolling_window::RollingWindow;

use super::{
    messages::{file_error, quoted},
    output_prefix::mark_as_being_written,
    outputs::{self, unwritable},
};
use crate::{
    capture::{Shell, as_invoker},
    problem::{Problem, reason},
    recording::{OmittedSpan, Record, SECOND, Topic, Writer},
    units::bytes,
};

/// How much is kept in memory while the disk is full.
const MAX_BUFFERED_BYTES: u64 = 64 << 20;
const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

pub struct RecordingFile {
    pub path: PathBuf,
    writer: Writer<DurableFile>,
    rolling_window: Option<RollingWindow>,
    max_buffered: u64,
    /// What is being left out for lack of room, and why.
    omission: Option<(OmittedSpan, String)>,
    last_checkpoint: u64,
}

impl RecordingFile {
    /// With a `window`, only that much of the latest time is kept.
    pub fn new(path: PathBuf, file: File, window: Option<u64>) -> Result<Self, Problem> {
        let mut writer =
            Writer::new(DurableFile::new(file)).map_err(|error| unwritable(&path, &error))?;
        writer.file.save();
        if let Some(error) = &writer.file.failure {
            return Err(unwritable(&path, error));
        }
        let rolling_window = window.map(|window| RollingWindow::new(&path, window, &mut writer));
        Ok(Self {
            path,
            writer,
            rolling_window,
            max_buffered: MAX_BUFFERED_BYTES,
            omission: None,
            last_checkpoint: 0,
        })
    }

    pub fn drops_its_start(&self) -> bool {
        self.rolling_window.is_some()
    }

    /// Takes a batch that ends in a checkpoint, and returns what the recording has of it.
    pub fn append<'a>(&mut self, batch: &'a [Record]) -> io::Result<Cow<'a, [Record]>> {
        let was_failing = self.writer.file.failure.is_some();
        let records = self.omit_if_full(batch);
        for record in records.iter() {
            match &mut self.rolling_window {
                Some(rolling_window) => rolling_window.write(record, &mut self.writer)?,
                None => self.writer.write(record)?,
            }
            if let Record::Checkpoint(checkpoint) = record {
                self.last_checkpoint = checkpoint.time;
            }
        }
        self.writer.file.save();
        match (was_failing, &self.writer.file.failure) {
            (false, Some(error)) => say!(
                "warning: cannot write {}: {}. Up to {} will be kept in memory until that works.",
                quoted(&self.path),
                file_error(error),
                bytes(self.max_buffered)
            ),
            (true, None) => say!("{} is being written again.", quoted(&self.path)),
            _ => {}
        }
        let is_last = matches!(batch.last(), Some(Record::Checkpoint(last)) if last.is_last);
        match &mut self.rolling_window {
            Some(rolling_window) if is_last => rolling_window.cancel_copy(),
            Some(rolling_window) => {
                rolling_window.trim(self.last_checkpoint, &mut self.writer.file, self.max_buffered)
            }
            None => {}
        }
        Ok(records)
    }

    fn omit_if_full<'a>(&mut self, batch: &'a [Record]) -> Cow<'a, [Record]> {
        let storage = &self.writer.file;
        let is_full = storage.buffered() > self.max_buffered;
        if is_full && self.omission.is_none() {
            let why = storage.failure.as_ref().map_or("its disk does not answer".into(), reason);
            self.omission = Some((self.writer.omit_from(self.last_checkpoint), why));
        }
        let Some((omission, _)) = &mut self.omission else { return batch.into() };
        batch.iter().for_each(|record| omission.add(record));
        if let Some(last @ Record::Checkpoint(end)) = batch.last()
            && let Some((omission, why)) = self.omission.take_if(|_| !is_full || end.is_last)
        {
            let [from, to] = [omission.start, end.time].map(|time| time / SECOND);
            let text = format!(
                "the time from {from} s to {to} s is missing, since the recording could not be written ({why})"
            );
            let mut records = omission.finish(end.time);
            records.extend([Record::note(Topic::General, text), last.clone()]);
            return records.into();
        }
        Cow::default()
    }

    /// Returns the whole file once it is safe on disk. If that is in another folder, `path` has
    /// changed, and the problem says why.
    pub fn commit(&mut self) -> Result<(Arc<File>, Option<Problem>), Problem> {
        let storage = &mut self.writer.file;
        let Err(error) = storage.commit() else {
            mark_as_being_written(&storage.file);
            return Ok((storage.file.clone(), None));
        };
        let mut problem = unwritable(&self.path, &error);
        let name = self.path.file_name().unwrap_or_default();
        let chosen = Shell::get().variable("TMPDIR").map(PathBuf::from);
        let mut folders = chosen.into_iter().chain(TEMPORARY_FOLDERS.map(PathBuf::from));
        let rescue = move || folders.find_map(|folder| rescue(storage, &folder, name).ok());
        let Ok(Some((path, file))) = as_invoker(rescue) else {
            problem.cause += ", so it lacks its end, and no temporary folder has room for it";
            return Err(problem);
        };
        problem.fix = format!("free some space, then mv {} {}", quoted(&path), quoted(&self.path));
        self.path = path;
        Ok((Arc::new(file), Some(problem)))
    }
}

/// Writes it all to a new folder in `parent`.
fn rescue(storage: &DurableFile, parent: &Path, name: &OsStr) -> io::Result<(PathBuf, File)> {
    let private = Permissions::from_mode(0o700);
    let folder =
        tempfile::Builder::new().prefix("gpuprof-").permissions(private).tempdir_in(parent)?;
    let mut file = outputs::create_new(&folder.path().join(name))?;
    storage.copy_to(0, storage.length(), &mut file)?;
    outputs::close(file.try_clone()?)?;
    Ok((folder.keep().join(name), file))
}
