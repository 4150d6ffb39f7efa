//! Creates the files that commands write, without losing what was there.

use std::{
    fs::{self, File},
    io::{self, IsTerminal, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::{file_error, quoted};
use crate::{problem::Problem, recording};

/// New files, whose earlier namesakes are set aside until it is clear which to keep.
pub struct Replacement {
    /// Each path, and where its earlier file is, if it had one.
    paths: Vec<(PathBuf, Option<PathBuf>)>,
}

impl Replacement {
    /// Creates all of these files, or changes nothing.
    pub fn create<const N: usize>(paths: [&Path; N]) -> Result<(Self, [File; N]), Problem> {
        let (mut replacement, mut files) = (Self { paths: Vec::new() }, Vec::new());
        for path in paths {
            match replacement.add(path) {
                Ok(file) => files.push(file),
                Err(error) => {
                    replacement.undo();
                    return Err(unwritable(path, &error));
                }
            }
        }
        Ok((replacement, files.try_into().expect("one file for each path")))
    }

    /// As [`Self::create`], but `None` if any of the names is taken.
    pub fn create_if_free<const N: usize>(
        paths: [&Path; N],
    ) -> Result<Option<(Self, [File; N])>, Problem> {
        let (mut replacement, mut files) = (Self { paths: Vec::new() }, Vec::new());
        for path in paths {
            match check_links(path).and_then(|()| File::create_new(path)) {
                Ok(file) => files.push(file),
                Err(error) => {
                    replacement.undo();
                    let is_taken = error.kind() == io::ErrorKind::AlreadyExists;
                    return if is_taken { Ok(None) } else { Err(unwritable(path, &error)) };
                }
            }
            replacement.paths.push((path.to_owned(), None));
        }
        Ok(Some((replacement, files.try_into().expect("one file for each path"))))
    }

    fn add(&mut self, path: &Path) -> io::Result<File> {
        if path.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        check_links(path)?;
        let aside = path.with_added_extension(format!("{}.old", std::process::id()));
        let earlier = match fs::rename(path, &aside) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            renamed => renamed.map(|()| Some(aside))?,
        };
        // Never through a link, and never into a file that someone else has prepared.
        let file = File::create_new(path);
        if !file.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists) {
            self.paths.push((path.to_owned(), earlier));
        }
        file
    }

    pub fn has_earlier_files(&self) -> bool {
        self.paths.iter().any(|(_, earlier)| earlier.is_some())
    }

    /// Keeps the earlier files as `.old`. If that fails, they keep the names that they have.
    pub fn confirm(self) {
        for (path, earlier) in self.paths {
            let _ = earlier.map(|earlier| fs::rename(earlier, path.with_added_extension("old")));
        }
    }

    pub fn undo(self) {
        for (path, earlier) in self.paths {
            let _ = earlier
                .map_or_else(|| fs::remove_file(&path), |earlier| fs::rename(earlier, &path));
        }
    }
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
        create(path).and_then(|mut file| write(&mut file))
    };
    match written {
        // As after `| head`, whose user has seen enough.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(unwritable(path, &error)),
        _ => Ok(()),
    }
}

fn create(path: &Path) -> io::Result<File> {
    // A link that turns up only after the check is not followed either.
    let flags = if path.is_symlink() { 0 } else { libc::O_NOFOLLOW };
    check_links(path)?;
    File::options().write(true).create(true).truncate(true).custom_flags(flags).open(path)
}

/// Refuses a file that is another user's link. Root refuses such a folder too.
pub fn check_links(path: &Path) -> io::Result<()> {
    let user = nix::unistd::geteuid();
    let is_planted = |part: &&Path| {
        part.symlink_metadata()
            .is_ok_and(|it| it.is_symlink() && ![0, user.as_raw()].contains(&it.uid()))
    };
    let mut parts = path.ancestors().take(if user.is_root() { usize::MAX } else { 1 });
    parts.find(is_planted).map_or(Ok(()), |link| {
        Err(io::Error::other(format!("{} is a link that another user made", quoted(link))))
    })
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
    path.is_file() && others.iter().any(|other| id(other) == id(path))
}

fn holds_recording(path: &Path) -> bool {
    let mut start = [0; 8];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && recording::is_recording(&start)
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
