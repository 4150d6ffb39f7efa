//! Creates the files that commands write, without losing what was there.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::quoted;
use crate::{
    problem::{Problem, reason},
    recording,
};

/// Creates all of these files, keeping earlier ones as `.old`, or changes nothing.
pub fn create_keeping_old<const N: usize>(paths: [&Path; N]) -> Result<[File; N], Problem> {
    let mut drafts = Vec::new();
    let created = (|| {
        let mut files = Vec::new();
        for path in paths {
            if path.is_dir() {
                return Err((path, io::ErrorKind::IsADirectory.into()));
            }
            // Never through a link, and never into a file that someone else has prepared.
            let draft = path.with_added_extension(format!("{}.new", std::process::id()));
            files.push(File::create_new(&draft).map_err(|error| (path, error))?);
            drafts.push(draft);
        }
        for (path, draft) in paths.into_iter().zip(&drafts) {
            match fs::rename(path, path.with_added_extension("old")) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err((path, error)),
                _ => fs::rename(draft, path).map_err(|error| (path, error))?,
            }
        }
        Ok(files.try_into().expect("one file for each path"))
    })();
    created.map_err(|(path, error)| {
        drafts.iter().for_each(|draft| drop(fs::remove_file(draft)));
        unwritable(path, &error)
    })
}

/// Writes a file made from `inputs`, or stdout for `-`.
pub fn write_derived(
    path: &Path,
    inputs: &[PathBuf],
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), Problem> {
    if is_among(path, inputs) || holds_recording(path) {
        let cause = "that would overwrite an input or a recording";
        return Err(Problem::new(format!("cannot write {}", quoted(path)), cause, "another -o"));
    }
    let written = if path == "-" {
        write(&mut io::stdout().lock())
    } else {
        File::create(path).and_then(|mut file| write(&mut file))
    };
    match written {
        // As after `| head`, whose user has seen enough.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(unwritable(path, &error)),
        _ => Ok(()),
    }
}

fn is_among(path: &Path, others: &[PathBuf]) -> bool {
    let id = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    path.is_file() && others.iter().any(|other| id(other) == id(path))
}

fn holds_recording(path: &Path) -> bool {
    let mut start = [0; 8];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && recording::is_recording(&start)
}

pub fn unwritable(path: &Path, error: &io::Error) -> Problem {
    let (cause, fix) = match error.kind() {
        io::ErrorKind::NotFound => {
            ("its folder does not exist".into(), "create it, or choose another with -o")
        }
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            (reason(error), "free some space, or choose another disk with -o")
        }
        _ => (reason(error), "choose a place that you can write to with -o"),
    };
    Problem::new(format!("cannot write {}", quoted(path)), cause, fix)
}
