//! Creates files in place of existing ones, which are kept as backups.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::outputs::{
    backups::{first_free, number_old_files, old},
    check_links, create_new, unwritable,
};
use crate::problem::Problem;

/// New files. The files that they replace are set aside until [`Self::confirm`] or [`Self::undo`].
pub struct FileReplacement {
    /// Each path, and where its earlier file is, if it had one.
    paths: Vec<(PathBuf, Option<PathBuf>)>,
}

impl FileReplacement {
    /// Creates all of these files, or changes nothing.
    pub fn create<const N: usize>(paths: [&Path; N]) -> Result<(Self, [File; N]), Problem> {
        let mut replacement = Self { paths: Vec::new() };
        let mut files = Vec::new();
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
        let mut replacement = Self { paths: Vec::new() };
        let mut files = Vec::new();
        for path in paths {
            match check_links(path).and_then(|()| create_new(path)) {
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
        // In containers every run has one PID, and a killed one may have left such a file.
        let aside = first_free(std::process::id().into(), |number| {
            path.with_added_extension(format!("{number}.old"))
        });
        let earlier = match fs::rename(path, &aside) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            renamed => renamed.map(|()| Some(aside))?,
        };
        // Never through a link, and never into a file that someone else has prepared.
        let file = create_new(path);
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
        let paths = Vec::from_iter(self.paths.iter().map(|(path, _)| path.as_path()));
        if !self.has_earlier_files() || number_old_files(&paths).is_err() {
            return;
        }
        for (path, earlier) in self.paths {
            let _ = earlier.map(|earlier| fs::rename(earlier, old(&path)));
        }
    }

    pub fn undo(self) {
        for (path, earlier) in self.paths {
            let _ = earlier
                .map_or_else(|| fs::remove_file(&path), |earlier| fs::rename(earlier, &path));
        }
    }
}
