//! The files that a folder stands for.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{Accept, cannot_read, unreadable};
use crate::problem::Problem;

const PROFILES: [&str; 4] = [".gpuprof", ".gpuprof.gz", ".json", ".json.gz"];
const FOLDED: [&str; 1] = [".folded"];

/// A folder's recordings and traces, or failing those its folded files. Any other path is itself.
pub fn files_of(path: &Path, accept: Accept) -> Result<Vec<PathBuf>, Problem> {
    if path == "-" || !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = fs::read_dir(path).map_err(|error| unreadable(path, &error))?;
    let mut names = Vec::from_iter(entries.flatten().map(|entry| entry.file_name()));
    // So that `node2` comes before `node10`.
    names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    let with = |suffixes: &[&str]| {
        let is_wanted = |name: &[u8]| {
            !name.starts_with(b".") && suffixes.iter().any(|it| name.ends_with(it.as_bytes()))
        };
        let files = names
            .iter()
            .filter(|name| is_wanted(name.as_encoded_bytes()))
            .map(|name| path.join(name));
        // A broken link is kept, to be named as missing.
        Some(Vec::from_iter(files.filter(|file| file.is_file() || !file.exists())))
            .filter(|it| !it.is_empty())
    };
    with(&PROFILES)
        .or_else(|| with(&FOLDED).filter(|_| accept == Accept::RecordingsAndFolded))
        .ok_or_else(|| {
            let cause = "it is a folder with no .gpuprof, .json or .json.gz file in it";
            cannot_read(
                path,
                cause,
                "the folder that `record -o` wrote to; those inside it are not searched",
            )
        })
}
