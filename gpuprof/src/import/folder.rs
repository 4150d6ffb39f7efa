//! Expands a folder into the files in it that can be read.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use super::error::Fault;

const RECORDING_SUFFIXES: [&str; 4] = [".gpuprof", ".gpuprof.gz", ".json", ".json.gz"];
const FOLDED_SUFFIXES: [&str; 1] = [".folded"];

/// The kinds of file that a command can use. Traces count as recordings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Accept {
    Recordings,
    RecordingsAndFolded,
}

/// A folder's recordings and traces, or failing those its folded files. Any other path is kept.
pub fn expand(path: &Path, accept: Accept) -> Result<Vec<PathBuf>, Fault> {
    if path == "-" || !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut names = Vec::from_iter(fs::read_dir(path)?.flatten().map(|entry| entry.file_name()));
    // So that `node2` comes before `node10`.
    names.sort_by(|left, right| (left.len(), left).cmp(&(right.len(), right)));
    let mut files = with_suffix(path, &names, &RECORDING_SUFFIXES);
    if files.is_empty() && accept == Accept::RecordingsAndFolded {
        files = with_suffix(path, &names, &FOLDED_SUFFIXES);
    }
    if files.is_empty() { Err(Fault::EmptyFolder) } else { Ok(files) }
}

fn with_suffix(folder: &Path, names: &[OsString], suffixes: &[&str]) -> Vec<PathBuf> {
    let is_wanted = |name: &&OsString| {
        let name = name.as_encoded_bytes();
        !name.starts_with(b".") && suffixes.iter().any(|suffix| name.ends_with(suffix.as_bytes()))
    };
    let files = names.iter().filter(is_wanted).map(|name| folder.join(name));
    // A broken link is kept, so that it is reported as missing.
    files.filter(|file| file.is_file() || !file.exists()).collect()
}
