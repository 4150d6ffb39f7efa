//! Creates the files that commands write, without losing what was there.

pub mod backups;
mod files;

use std::{
    fs::{self, File},
    io::{self, IsTerminal, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use files::MODE;
pub use files::{check_links, close, create_new, folder_of, sync};

use super::messages::{file_error, quoted};
use crate::problem::Problem;

/// Writes a file made from `inputs`, or stdout for `-`.
pub fn write_derived(
    path: &Path,
    inputs: &[PathBuf],
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), Problem> {
    let written = if path == "-" {
        write(&mut io::stdout().lock())
    } else {
        check_overwriting(path, inputs)?;
        write_file(path, write)
    };
    match written {
        // A closed pipe, as after `| head`, is no error.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(unwritable(path, &error)),
        _ => Ok(()),
    }
}

pub fn print(text: &[u8]) -> Result<(), Problem> {
    write_derived(Path::new("-"), &[], |stdout| stdout.write_all(text))
}

fn check_overwriting(path: &Path, inputs: &[PathBuf]) -> Result<(), Problem> {
    if path.is_file() && (is_among(path, inputs) || crate::import::holds_recording_or_trace(path)) {
        let cause = "that would overwrite an input or a recording";
        return Err(Problem::new(format!("cannot write {}", quoted(path)), cause, "another -o"));
    }
    Ok(())
}

/// Sets aside another program's file that has a default name of ours. Our own hold `mark`.
pub fn spare_foreign_file(path: &Path, inputs: &[PathBuf], mark: &str) -> Result<(), Problem> {
    let is_foreign = |bytes: Vec<u8>| {
        !bytes.is_empty() && memchr::memmem::find(&bytes, mark.as_bytes()).is_none()
    };
    if !path.is_symlink() && path.is_file() && fs::read(path).is_ok_and(is_foreign) {
        check_overwriting(path, inputs)?;
        let kept = check_links(path).and_then(|()| backups::keep_as_old(path));
        let kept = kept.map_err(|error| unwritable(path, &error))?;
        say!("gpuprof did not make {}, which is now {}.", quoted(path), quoted(&kept));
    }
    Ok(())
}

/// A regular file is replaced atomically.
fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    check_links(path)?;
    // `/dev/stdout` may lead to a file too, but stands for the descriptor.
    let is_link_to_file = path.is_symlink()
        && path.is_file()
        && !path.starts_with("/dev")
        && !path.starts_with("/proc");
    let path = &if is_link_to_file { path.canonicalize()? } else { path.to_owned() };
    let existing = path.symlink_metadata().ok();
    if existing.as_ref().is_some_and(|file| !file.is_file()) {
        // A link that turns up only after the check is not followed either.
        let flags = if path.is_symlink() { 0 } else { libc::O_NOFOLLOW };
        let mut options = File::options();
        options.write(true).create(true).truncate(true).mode(MODE).custom_flags(flags);
        let mut file = options.open(path)?;
        return write(&mut file).and_then(|()| close(file));
    }
    if existing.is_some() {
        // A rename would ignore the file's permissions.
        rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?;
    }
    let draft =
        tempfile::Builder::new().prefix(".gpuprof-").make_in(folder_of(path), create_new)?;
    let (mut file, draft) = draft.into_parts();
    write(&mut file).and_then(|()| close(file))?;
    Ok(draft.persist(path)?)
}

/// Refuses to write binary data to a terminal. `name` is a good one for the file.
pub fn check_binary(path: &Path, name: &str) -> Result<(), Problem> {
    if (path == "-" || path == "/dev/stdout") && io::stdout().is_terminal() {
        let fix = format!("add -o {name}");
        return Err(Problem::new("cannot write to the terminal", "this format is binary", fix));
    }
    Ok(())
}

fn is_among(path: &Path, others: &[PathBuf]) -> bool {
    let id = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    others
        .iter()
        .any(|other| id(if other == "-" { "/dev/stdin".as_ref() } else { other }) == id(path))
}

pub fn unwritable(path: &Path, error: &io::Error) -> Problem {
    if path == "-" {
        return Problem::new("cannot write to stdout", file_error(error), "send it somewhere else");
    }
    let (cause, fix) = match error.kind() {
        io::ErrorKind::NotFound => {
            ("its folder does not exist".into(), "create it, or choose another with -o")
        }
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            (file_error(error), "free some space, or choose another disk with -o")
        }
        _ => (file_error(error), "choose a place that you can write to with -o"),
    };
    Problem::new(format!("cannot write {}", quoted(path)), cause, fix)
}
