//! The path that a recording's files share before their suffixes (`-o STEM`), and their creation.

use std::{
    ffi::OsString,
    fs::{self, File},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
    thread::sleep,
    time::Duration,
};

use rustix::{
    fs::{FlockOperation, fcntl_lock, flock},
    io::Errno,
};

use super::{
    messages::quoted,
    outputs::{check_links, folder_of, unwritable},
    replacement::FileReplacement,
};
use crate::frameworks::launchers::JobRank;
use crate::{
    capture::{host_name, own_membership},
    problem::Problem,
    text::printable,
};

const SUFFIXES: [&str; 2] = ["gpuprof", "folded"];
/// Fills `%j` or `%r` when there is no job or rank.
const NONE: &str = "none";

pub struct OutputPrefix {
    path: PathBuf,
    has_placeholders: bool,
    /// Whether other recorders may be told to use it too, even on other hosts.
    is_shared: bool,
}

/// The recording and the folded file, each new and empty.
pub struct NewFiles {
    pub replacement: FileReplacement,
    pub paths: [PathBuf; 2],
    pub files: [File; 2],
}

impl OutputPrefix {
    pub fn new(
        pattern: &Path,
        membership: impl Fn() -> JobRank,
        pid: u32,
    ) -> Result<Self, Problem> {
        if pattern == "-" {
            let fix = "-o STEM, then `gpuprof export STEM.gpuprof`";
            return Err(Problem::new("cannot record to stdout", "record writes two files", fix));
        }
        let (path, has_placeholders) = expand(pattern, &membership, pid)?;
        let path = match path.extension() {
            _ if path.as_os_str().as_bytes().ends_with(b"/") => path.join("out"),
            Some(suffix) if SUFFIXES.iter().any(|known| suffix == *known) => {
                path.with_extension("")
            }
            _ => path,
        };
        let is_shared = has_placeholders || own_membership().rank_among_several().is_some();
        Ok(Self { path, has_placeholders, is_shared })
    }

    /// Call with the invoking user's rights.
    pub fn create_files(&self) -> Result<NewFiles, Problem> {
        let folder = folder_of(&self.path);
        if self.has_placeholders {
            check_links(&self.path)
                .and_then(|()| fs::create_dir_all(folder))
                .map_err(|error| unwritable(folder, &error))?;
        }
        if self.is_shared {
            return self.create_first_free();
        }
        let _lock = lock_folder(folder);
        let mut paths = paths_of(&self.path);
        if is_being_written(&paths[0]) {
            let fallback = self.path.with_added_extension(std::process::id().to_string());
            say!(
                "Another gpuprof is writing {}, so this one takes the stem {}.",
                quoted(&paths[0]),
                quoted(&fallback)
            );
            paths = paths_of(&fallback);
        }
        let (replacement, files) = FileReplacement::create([&paths[0], &paths[1]])?;
        mark_as_being_written(&files[0]);
        Ok(NewFiles { replacement, paths, files })
    }

    /// Hosts may not see each other's locks, but only one can be the first to create a file.
    fn create_first_free(&self) -> Result<NewFiles, Problem> {
        let mut prefix = self.path.clone();
        for next in 2u64.. {
            let paths = paths_of(&prefix);
            if let Some((replacement, files)) =
                FileReplacement::create_if_free([&paths[0], &paths[1]])?
            {
                if prefix != self.path {
                    say!(
                        "The stem {} is taken, so this one takes {}.",
                        quoted(&self.path),
                        quoted(&prefix)
                    );
                }
                mark_as_being_written(&files[0]);
                return Ok(NewFiles { replacement, paths, files });
            }
            prefix = self.path.with_added_extension(next.to_string());
        }
        unreachable!("no folder has that many files")
    }
}

/// Also returns whether anything was filled in.
fn expand(
    pattern: &Path,
    membership: &impl Fn() -> JobRank,
    pid: u32,
) -> Result<(PathBuf, bool), Problem> {
    let or_none = |letter, what, value: Option<String>| {
        value.unwrap_or_else(|| {
            say!("warning: no launcher's variables name a {what}, so %{letter} is `{NONE}`.");
            NONE.into()
        })
    };
    let mut path = Vec::new();
    let mut has_placeholders = false;
    let mut bytes = pattern.as_os_str().as_bytes().iter();
    while let Some(&byte) = bytes.next() {
        let value = match (byte == b'%').then(|| bytes.next()) {
            None | Some(Some(b'%')) => {
                path.push(byte);
                continue;
            }
            Some(Some(b'h')) => host_name(),
            Some(Some(b'j')) => or_none('j', "job", membership().job),
            Some(Some(b'r')) => {
                or_none('r', "rank", membership().rank.map(|rank| rank.number.to_string()))
            }
            Some(Some(b'p')) => pid.to_string(),
            Some(other) => {
                let letter = String::from_iter(other.map(|&byte| char::from(byte)));
                return Err(Problem::new(
                    format!("cannot name the files {}", quoted(pattern)),
                    printable(&format!("%{letter} stands for nothing")),
                    "%h (host), %j (job), %r (rank), %p (pid), or %% for a percent sign",
                ));
            }
        };
        has_placeholders = true;
        // The job controls some of these values, so they must not be able to change the folder.
        let is_safe =
            |at, byte: u8| byte.is_ascii_alphanumeric() || at > 0 && b"-_.@".contains(&byte);
        path.extend(
            value.bytes().enumerate().map(|(at, byte)| if is_safe(at, byte) { byte } else { b'_' }),
        );
    }
    Ok((OsString::from_vec(path).into(), has_placeholders))
}

fn paths_of(prefix: &Path) -> [PathBuf; 2] {
    SUFFIXES.map(|suffix| prefix.with_added_extension(suffix))
}

/// Keeps recorders that start together from each finding the stem free. Anyone can hold a folder's
/// lock, so the wait is limited to 2 s.
fn lock_folder(folder: &Path) -> Option<File> {
    let folder = File::open(folder).ok()?;
    for _ in 0..200 {
        match flock(&folder, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN) => sleep(Duration::from_millis(10)),
            _ => break,
        }
    }
    Some(folder)
}

/// Locks it until this process closes any descriptor of it. Not every file system has locks.
pub fn mark_as_being_written(recording: &File) {
    let _ = fcntl_lock(recording, FlockOperation::NonBlockingLockExclusive);
}

fn is_being_written(path: &Path) -> bool {
    let lock = |file| fcntl_lock(file, FlockOperation::NonBlockingLockShared);
    let lock = path.is_file().then(|| File::open(path).ok().map(lock)).flatten();
    matches!(lock, Some(Err(Errno::AGAIN | Errno::ACCESS)))
}
