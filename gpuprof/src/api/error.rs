//! The library's error.

use std::{fmt, io, path::Path};

use crate::{
    import::{Fault, FileError},
    problem,
};

/// Why a file cannot be read. It displays as what failed, why, and what to try.
///
/// ```
/// use gpuprof::{ErrorKind, Recording};
///
/// let error = Recording::open("Cargo.toml").unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::UnknownFormat);
/// assert!(error.to_string().starts_with("cannot read Cargo.toml\n  cause: it is not a recording"));
/// ```
#[derive(Debug)]
pub struct Error(pub(super) FileError);

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Reading or decompressing it failed.
    Io(io::ErrorKind),
    /// It is empty, or ends before anything of use. A file that ends later is read that far.
    Truncated,
    /// It is neither a recording nor a single `torch.profiler` trace.
    UnknownFormat,
    /// It is a recording in this format, which needs a newer gpuprof.
    NewerFormat(u32),
}

impl Error {
    /// Its class.
    pub fn kind(&self) -> ErrorKind {
        match &self.0.fault {
            Fault::Io(error) | Fault::NotCopied(error) => ErrorKind::Io(error.kind()),
            Fault::Empty | Fault::CutShort | Fault::TraceCutShort => ErrorKind::Truncated,
            Fault::NewerVersion(version) => ErrorKind::NewerFormat(*version),
            _ => ErrorKind::UnknownFormat,
        }
    }

    /// The file, as it was named.
    pub fn path(&self) -> &Path {
        &self.0.path
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.explain(problem::reason).fmt(f)
    }
}

impl std::error::Error for Error {}
