//! Why a file cannot be read, and what to do about it.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{other_formats::OtherFormat, trace};
use crate::{problem::Problem, recording, text::shell_word};

const COPY_AGAIN: &str = "copy it again from where it was made";
const USE_OWN_FILE: &str = "a .folded or .gpuprof file that `gpuprof record` wrote";

#[derive(Debug)]
pub struct FileError {
    pub path: PathBuf,
    pub fault: Fault,
}

#[derive(Debug)]
pub enum Fault {
    Io(io::Error),
    /// It is a pipe that has to be read twice, and no temporary copy could be made.
    NotCopied(io::Error),
    Empty,
    EmptyFolder,
    CutShort,
    /// A second reading failed where the first did not.
    Changed,
    NotARecording,
    NewerVersion(u32),
    NotATrace,
    /// A trace that ends before its first useful event.
    TraceCutShort,
    SeveralTraces,
    /// A folded file with only blank lines and comments.
    NoStacks,
    /// A text file of which too few lines are folded stacks.
    NotFolded {
        first_bad_line: usize,
    },
    Binary,
    OtherFormat(OtherFormat),
}

impl Fault {
    pub fn in_file(self, path: &Path) -> FileError {
        FileError { path: path.into(), fault: self }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::CutShort,
            _ => Self::Io(error),
        }
    }
}

impl From<recording::ReadError> for Fault {
    fn from(error: recording::ReadError) -> Self {
        match error {
            recording::ReadError::Io(error) => error.into(),
            recording::ReadError::NotARecording => Self::NotARecording,
            recording::ReadError::NewerVersion(version) => Self::NewerVersion(version),
        }
    }
}

impl From<trace::ReadError> for Fault {
    fn from(error: trace::ReadError) -> Self {
        match error {
            trace::ReadError::Io(error) => error.into(),
            trace::ReadError::CutShort => Self::TraceCutShort,
            trace::ReadError::Several => Self::SeveralTraces,
            trace::ReadError::NotATrace => Self::NotATrace,
        }
    }
}

impl FileError {
    /// `describe` words an error of the operating system's. Only the caller knows whose rights it
    /// was reading with.
    pub fn explain(&self, describe: impl Fn(&io::Error) -> String) -> Problem {
        let name = quoted(&self.path);
        let problem =
            |cause: &str, fix: &str| Problem::new(format!("cannot read {name}"), cause, fix);
        match &self.fault {
            Fault::Io(error) => match error.kind() {
                io::ErrorKind::FileTooLarge => {
                    problem(&error.to_string(), "check that it is the profile that you meant")
                }
                io::ErrorKind::NotFound => {
                    problem(&describe(error), "check the path, or make it with `gpuprof record`")
                }
                io::ErrorKind::PermissionDenied => {
                    problem(&describe(error), "ask its owner for the right to read it")
                }
                _ => problem(&describe(error), COPY_AGAIN),
            },
            Fault::NotCopied(error) => problem(
                &format!("it must be read twice, and cannot be copied: {}", describe(error)),
                "save it to a file first, or set TMPDIR",
            ),
            Fault::Empty => problem("it is empty", &fix_for_empty(&self.path)),
            Fault::EmptyFolder => problem(
                "it is a folder with no .gpuprof, .json or .json.gz file in it",
                "the folder that `record -o` wrote to; those inside it are not searched",
            ),
            Fault::CutShort => problem("it is cut short", COPY_AGAIN),
            Fault::Changed => problem("it changed while it was read", "the same command again"),
            Fault::NotARecording => problem(
                "it is not a recording",
                "the .gpuprof file that `record` wrote, or a torch.profiler trace",
            ),
            Fault::NewerVersion(version) => problem(
                &format!("it is in format {version}, which is newer than this gpuprof"),
                "upgrade gpuprof",
            ),
            Fault::NotATrace => problem(
                "it is JSON, but has none of the events of a torch.profiler trace",
                "the file that export_chrome_trace() or tensorboard_trace_handler() wrote",
            ),
            Fault::TraceCutShort => {
                problem("it is cut short before its first event", trace::FIX_IF_CUT)
            }
            Fault::SeveralTraces => {
                problem("it holds several traces", "name each trace's own file")
            }
            Fault::NoStacks => problem("it has only blank lines and comments", USE_OWN_FILE),
            Fault::NotFolded { first_bad_line } => {
                problem(&describe_bad_line(*first_bad_line), USE_OWN_FILE)
            }
            Fault::Binary => problem("it is binary, and not a recording", USE_OWN_FILE),
            Fault::OtherFormat(format) => {
                let (cause, fix) = format.cause_and_fix(&name);
                problem(cause, &fix)
            }
        }
    }
}

pub(super) fn describe_bad_line(number: usize) -> String {
    format!("line {number} is not of the form `frame;frame weight`")
}

/// `out.folded` stays empty until `record` ends, but the recording beside it does not.
fn fix_for_empty(path: &Path) -> String {
    let recording = path.with_extension("gpuprof");
    if recording != *path && recording.exists() {
        format!("{} instead, which is written as the job runs", quoted(&recording))
    } else {
        "record the job again".into()
    }
}

fn quoted(path: &Path) -> String {
    shell_word(&path.to_string_lossy())
}
