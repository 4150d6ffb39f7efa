//! Reads the files that commands are given, telling their kinds apart by content.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read},
    path::{Path, PathBuf},
};

use flate2::bufread::MultiGzDecoder;

use super::{file_error, quoted};
use crate::{
    analysis::{Profile, View},
    output::{folded::Folded, summary, svg},
    problem::Problem,
    recording::{self, ReadError},
};

/// The sum of some files.
#[derive(Default)]
pub struct Inputs {
    pub folded: Folded,
    /// How many of them were folded files, whose view is not known.
    pub folded_files: usize,
    /// Why the last recording would have nothing in this view.
    pub why_empty: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Accept {
    Recordings,
    RecordingsAndFolded,
}

impl Inputs {
    pub fn read(
        paths: &[PathBuf],
        view: View,
        native: bool,
        accept: Accept,
    ) -> Result<Self, Problem> {
        let (mut inputs, mut first_unit) = (Self::default(), None);
        for path in paths {
            let mut folded = Folded::default();
            let (start, file) = open(path).map_err(|error| unreadable(path, &error))?;
            if start.is_empty() {
                let recording = path.with_extension("gpuprof");
                let fix = if recording != *path && recording.exists() {
                    format!("{} instead, which is written as the job runs", quoted(&recording))
                } else {
                    "record the job again".into()
                };
                return Err(cannot_read(path, "it is empty", fix));
            }
            let is_recording = recording::is_recording(&start) || accept == Accept::Recordings;
            if is_recording {
                let profile = read_recording(path, file, native)?;
                folded.add_view(&profile, view);
                inputs.why_empty = Some(view.why_empty(&profile).into());
            } else {
                read_folded(path, &start, file, &mut folded)?;
                inputs.folded_files += 1;
            }
            let unit = svg::unit_name(&folded, is_recording.then_some(view));
            if !folded.is_empty()
                && let first = *first_unit.get_or_insert(unit)
                && first != unit
            {
                let cause = format!("its weights are in {unit}, and those before it in {first}");
                return Err(Problem::new(
                    format!("cannot add {}", quoted(path)),
                    cause,
                    "draw them one at a time",
                ));
            }
            inputs.folded.absorb(folded);
        }
        Ok(inputs)
    }
}

fn read_recording(path: &Path, file: impl Read, native: bool) -> Result<Profile, Problem> {
    let mut profile = Profile::new(native);
    let damage =
        recording::read(file, |record| profile.add(&record)).map_err(|error| match error {
            ReadError::Io(error) => unreadable(path, &error),
            ReadError::NotARecording => {
                cannot_read(path, "it is not a recording", "the .gpuprof file that `record` wrote")
            }
            ReadError::NewerVersion(version) => cannot_read(
                path,
                format!("it is in format {version}, which is newer than this gpuprof"),
                "upgrade gpuprof",
            ),
        })?;
    profile.finish();
    if let Some(damage) = damage {
        let whole = summary::time(profile.duration());
        say!("warning: {}: {damage}; using its first {whole}", quoted(path));
    }
    summary::caveats(&profile, native).iter().for_each(|caveat| say!("{caveat}"));
    Ok(profile)
}

fn read_folded(
    path: &Path,
    start: &[u8],
    file: impl BufRead,
    into: &mut Folded,
) -> Result<(), Problem> {
    const FIX: &str = "a .folded or .gpuprof file that `gpuprof record` wrote";
    if start.starts_with(b"<?xml") || start.starts_with(b"<svg") {
        return Err(cannot_read(path, "it is a picture already", "open it in a browser"));
    }
    let added = to_utf8(start, file).and_then(|text| into.add_text(text));
    let (good, bad) = added.map_err(|error| unreadable(path, &error))?;
    if good == 0 && bad.count == 0 {
        return Err(cannot_read(path, "it has only blank lines and comments", FIX));
    }
    let fault = format!("line {} is not of the form `frame;frame weight`", bad.first);
    if good <= bad.count / 10 {
        return Err(cannot_read(path, fault, FIX));
    }
    if bad.count > 0 {
        say!("warning: {}: {fault}; skipped {} in all", quoted(path), bad.count);
    }
    Ok(())
}

/// Opens a file, or stdin for `-`, and undoes gzip. Returns its first bytes, and all of it.
fn open(path: &Path) -> io::Result<(Vec<u8>, Box<dyn BufRead>)> {
    let peek = |mut file: Box<dyn Read>| -> io::Result<(Vec<u8>, Box<dyn BufRead>)> {
        let mut start = Vec::new();
        file.by_ref().take(8).read_to_end(&mut start)?;
        Ok((start.clone(), Box::new(BufReader::new(Cursor::new(start).chain(file)))))
    };
    let (start, file) =
        peek(if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })?;
    if start.starts_with(b"\x1f\x8b") {
        peek(Box::new(MultiGzDecoder::new(file)))
    } else {
        Ok((start, file))
    }
}

/// Converts UTF-16, which is what PowerShell's `>` writes.
fn to_utf8<'a>(start: &[u8], mut file: impl BufRead + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let unit = match start {
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => u16::from_be_bytes,
        _ => return Ok(Box::new(file)),
    };
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    Ok(Box::new(Cursor::new(String::from_utf16_lossy(&units))))
}

fn cannot_read(path: &Path, cause: impl ToString, fix: impl ToString) -> Problem {
    Problem::new(format!("cannot read {}", quoted(path)), cause, fix)
}

fn unreadable(path: &Path, error: &io::Error) -> Problem {
    let fix = match error.kind() {
        io::ErrorKind::NotFound => "check the path, or make it with `gpuprof record`",
        io::ErrorKind::PermissionDenied => "ask its owner for the right to read it",
        io::ErrorKind::IsADirectory => "name the files inside it",
        _ => "copy it again from where it was made",
    };
    cannot_read(path, file_error(error), fix)
}
