//! Keeps earlier files as `NAME.old`, and still earlier ones as `NAME.old.N`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::files::folder_of;

/// Renames a file to `.old`, and returns that name.
pub fn keep_as_old(path: &Path) -> io::Result<PathBuf> {
    number_old_files(&[path])?;
    fs::rename(path, old(path)).map(|()| old(path))
}

pub fn old(path: &Path) -> PathBuf {
    path.with_added_extension("old")
}

/// Moves each `.old` file to `.old.N`, with one number that is above all that there are.
pub fn number_old_files(paths: &[&Path]) -> io::Result<()> {
    let mut highest = 0;
    for path in paths.iter().filter(|path| exists(&old(path))) {
        let name = old(path).file_name().map(PathBuf::from);
        for entry in fs::read_dir(folder_of(path))? {
            let other = PathBuf::from(entry?.file_name());
            let number = other.extension().and_then(|last| last.to_str()?.parse::<u32>().ok());
            let is_sibling = other.file_stem().map(PathBuf::from) == name;
            highest = highest.max(number.filter(|_| is_sibling).map_or(0, u64::from));
        }
    }
    for path in paths.iter().map(|path| old(path)).filter(|path| exists(path)) {
        fs::rename(
            &path,
            first_free(highest + 1, |number| path.with_added_extension(number.to_string())),
        )?;
    }
    Ok(())
}

pub fn first_free(start: u64, name: impl Fn(u64) -> PathBuf) -> PathBuf {
    (start..).map(name).find(|path| !exists(path)).expect("no folder has that many files")
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
