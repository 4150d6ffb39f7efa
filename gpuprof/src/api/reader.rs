//! Opens a file, and streams its records.

use std::{
    io::{self, BufReader, Read},
    mem, panic,
    path::Path,
    sync::{
        Arc, Weak,
        mpsc::{self, SyncSender, sync_channel},
    },
    thread::{self, JoinHandle},
};

use super::{error::Error, profile::Profile};
use crate::{
    analysis::{self, ProfileOptions, Purpose},
    import::{self, Fault, FileError, FileKind, InputFile, OpenFile},
    recording::Record,
};

const BATCH_RECORDS: usize = 1024;

/// A `.gpuprof` recording or a `torch.profiler` trace, which can be read any number of times.
#[derive(Clone, Debug)]
pub struct Recording {
    file: InputFile,
}

impl Recording {
    /// Checks that a file is a recording or JSON, by its first bytes. It may be gzipped.
    ///
    /// `-` is stdin. That, or any other pipe, is first copied to a temporary file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let file = InputFile::rereadable(path).map_err(Error)?;
        match file.open().map(|file| file.kind()) {
            Ok(FileKind::Recording | FileKind::Trace) => Ok(Self { file }),
            Ok(FileKind::Other) => Err(Error(Fault::NotARecording.in_file(path))),
            Err(fault) => Err(Error(fault.in_file(path))),
        }
    }

    /// Reads its records, roughly in time order. A trace gives those that a recorder would have.
    ///
    /// A recording is streamed. A trace's events have no order, so all are read before the first
    /// record comes.
    ///
    /// ```
    /// use gpuprof::{Recording, records::{Activity, Record}};
    ///
    /// let mut records = Recording::open("../tests/fixtures/format-1.gpuprof")?.records();
    /// let mut launches = 0;
    /// for record in &mut records {
    ///     if let Record::Sum(sum) = record? && sum.site.activity == Activity::Launch {
    ///         launches += sum.weighted_count();
    ///     }
    /// }
    /// assert_eq!(launches, 6000);
    /// assert_eq!(records.damage(), None);
    /// # Ok::<(), gpuprof::Error>(())
    /// ```
    pub fn records(&self) -> Records {
        let (sender, batches) = sync_channel(1);
        let alive = Arc::new(());
        let consumer = Arc::downgrade(&alive);
        let file = self.file.clone();
        let read = move || {
            send_records(&file, &sender, consumer).map_err(|fault| fault.in_file(&file.path))
        };
        let reader = thread::Builder::new().stack_size(import::READER_STACK_BYTES).spawn(read);
        Records {
            records: batches.into_iter().flatten(),
            reader: Some(reader.map_err(|error| Fault::Io(error).in_file(&self.file.path))),
            damage: None,
            _alive: alive,
        }
    }

    /// Reads it into totals. Their size depends on the variety of the job's work, not on its length.
    pub fn profile(&self) -> Result<Profile, Error> {
        let options = ProfileOptions { purpose: Purpose::Report, ..ProfileOptions::default() };
        let loaded = self.file.load(analysis::Profile::new(options)).map_err(Error)?;
        Ok(Profile::new(loaded, &self.file.path))
    }
}

/// Why the file ends early, if it does.
type Ending = Result<Option<String>, FileError>;

/// The iterator of [`Recording::records`]. An error is its last item.
///
/// Another thread reads ahead of it, and stops reading once it is dropped.
#[derive(Debug)]
pub struct Records {
    records: std::iter::Flatten<mpsc::IntoIter<Vec<Record>>>,
    /// `None` once it has ended.
    reader: Option<Result<JoinHandle<Ending>, FileError>>,
    damage: Option<String>,
    _alive: Arc<()>,
}

impl Records {
    /// After the last record: why the file ends early, if it is cut short, damaged or unfinished.
    pub fn damage(&self) -> Option<&str> {
        self.damage.as_deref()
    }
}

impl Iterator for Records {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(record) = self.records.next() {
            return Some(Ok(record));
        }
        let join =
            |reader: JoinHandle<_>| reader.join().unwrap_or_else(|why| panic::resume_unwind(why));
        match self.reader.take()?.and_then(join) {
            Ok(damage) => {
                self.damage = damage;
                None
            }
            Err(error) => Some(Err(Error(error))),
        }
    }
}

fn send_records(
    file: &InputFile,
    sender: &SyncSender<Vec<Record>>,
    consumer: Weak<()>,
) -> Result<Option<String>, Fault> {
    let OpenFile { head, reader } = file.open()?;
    let reader = Box::new(BufReader::new(Cancellable { reader, consumer }));
    // Sending fails only when the consumer is gone, and then the next read fails too.
    let send = |batch| drop(sender.send(batch));
    let mut batch = Vec::new();
    let ending = import::read_records(OpenFile { head, reader }, |record| {
        batch.push(record);
        if batch.len() == BATCH_RECORDS {
            send(mem::take(&mut batch));
        }
    });
    send(batch);
    ending
}

/// Fails once the consumer has been dropped.
struct Cancellable<R> {
    reader: R,
    consumer: Weak<()>,
}

impl<R: Read> Read for Cancellable<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.consumer.strong_count() {
            0 => Err(io::ErrorKind::BrokenPipe.into()),
            _ => self.reader.read(buffer),
        }
    }
}
