//! Reads one recording or trace, into records or into a profile.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    error::{Fault, FileError},
    open::{FileKind, OpenFile, open_raw},
    streams::{PositionalReader, UntilTruncation},
    trace::{self, TraceSummary},
};
use crate::{
    analysis::Profile,
    recording::{self, Record},
    units,
};

/// A trace has no bound on its number of different stacks, so its profile is pruned as it grows.
const RECORDS_BETWEEN_PRUNES: u64 = 200_000;
const TRACE_DAMAGE: &str = "it is cut short or damaged; using what is whole";
const PRUNED: &str = "it has too many different stacks; the lightest stand as [lightest stacks]";

/// A path to read from. `-` is stdin.
#[derive(Clone, Debug)]
pub struct InputFile {
    pub path: PathBuf,
    /// A temporary copy, of a pipe that has to be read more than once.
    copy: Option<Arc<File>>,
}

pub struct LoadedProfile {
    pub profile: Profile,
    /// Why the file ends early.
    pub damage: Option<String>,
    /// What a trace holds, in a phrase.
    pub description: Option<String>,
    pub warnings: Vec<String>,
}

impl InputFile {
    /// For a single reading.
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), copy: None }
    }

    /// For any number of readings. A pipe is read to its end now, into a temporary file.
    pub fn rereadable(path: &Path) -> Result<Self, FileError> {
        if path != "-" && (path.is_file() || path.is_dir() || !path.exists()) {
            return Ok(Self::new(path));
        }
        let mut stream = open_raw(path).map_err(|error| Fault::from(error).in_file(path))?;
        let copy = tempfile::tempfile()
            .and_then(|mut copy| io::copy(&mut stream, &mut copy).map(|_| copy))
            .map_err(|error| Fault::NotCopied(error).in_file(path))?;
        Ok(Self { path: path.into(), copy: Some(copy.into()) })
    }

    pub fn open(&self) -> Result<OpenFile, Fault> {
        OpenFile::decode(match &self.copy {
            Some(copy) => Box::new(PositionalReader::new(copy.clone())),
            None => open_raw(&self.path)?,
        })
    }

    /// Reads it into `profile`, which must be empty.
    pub fn load(&self, profile: Profile) -> Result<LoadedProfile, FileError> {
        let loaded = self.open().and_then(|file| LoadedProfile::read(file, profile, false));
        loaded.map_err(|fault| fault.in_file(&self.path))
    }

    /// Reads its records once more. Any damage is known from the first reading.
    pub fn replay(&self, deliver: impl FnMut(Record)) -> Result<(), FileError> {
        let file = self.open().map_err(|fault| fault.in_file(&self.path))?;
        read_records(file, deliver).map(drop).map_err(|_| Fault::Changed.in_file(&self.path))
    }
}

/// Hands every whole record to `deliver`. Returns why the file ends early, if it does.
pub fn read_records(file: OpenFile, deliver: impl FnMut(Record)) -> Result<Option<String>, Fault> {
    Ok(match file.kind() {
        FileKind::Trace => trace_damage(&trace::read(file.reader, deliver)?),
        _ => {
            recording::read(UntilTruncation(file.reader), deliver)?.map(|damage| damage.to_string())
        }
    })
}

impl LoadedProfile {
    /// With `is_one_of_many`, other threads are reading too, so a recording is decoded on this one.
    pub(super) fn read(
        file: OpenFile,
        profile: Profile,
        is_one_of_many: bool,
    ) -> Result<Self, Fault> {
        match file.kind() {
            FileKind::Trace => Self::read_trace(file, profile),
            _ => Self::read_recording(file, profile, is_one_of_many),
        }
    }

    fn read_recording(
        file: OpenFile,
        mut profile: Profile,
        is_one_of_many: bool,
    ) -> Result<Self, Fault> {
        let reader = UntilTruncation(file.reader);
        let deliver = |record| profile.add(&record);
        let damage = match is_one_of_many {
            true => recording::read_one_of_many(reader, deliver)?,
            false => recording::read(reader, deliver)?,
        };
        profile.finish();
        let start = profile.first_segment.as_ref().map_or(0, |segment| segment.start);
        let length = units::time(profile.last_checkpoint.time.saturating_sub(start));
        let damage = damage.map(|damage| format!("{damage}; using its first {length}"));
        let warnings = Vec::from_iter(damage.clone());
        Ok(Self { profile, damage, description: None, warnings })
    }

    fn read_trace(file: OpenFile, mut profile: Profile) -> Result<Self, Fault> {
        let mut records = 0;
        let summary = trace::read(file.reader, |record| {
            profile.add(&record);
            records += 1;
            if records % RECORDS_BETWEEN_PRUNES == 0 {
                profile.prune();
            }
        })?;
        profile.finish();
        let mut warnings = summary.warnings();
        warnings.extend(profile.is_pruned.then(|| PRUNED.into()));
        let description = Some(summary.describe());
        Ok(Self { profile, damage: trace_damage(&summary), description, warnings })
    }
}

fn trace_damage(summary: &TraceSummary) -> Option<String> {
    summary.is_cut.then(|| TRACE_DAMAGE.into())
}
