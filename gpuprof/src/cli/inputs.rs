//! Reads a command's files through `import`, and prints what there is to say about them.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use super::{
    messages::{file_error, quoted},
    shared::SelectionFlags,
};
use crate::{
    analysis::{Profile, Purpose, View},
    import::{
        self, Accept, FileError, FileNotice, FileSet, FileSetOptions, LeftOut, LoadedProfile,
    },
    output::{folded::Folded, operations, summary},
    problem::Problem,
    recording::Origin,
};

/// How many different caveats are printed, however many files have their own.
const MAX_CAVEATS: usize = 24;
/// With more files than this, traces get no line each.
const MAX_DESCRIBED: usize = 16;

/// What a command needs of its files, beyond reading each once.
#[derive(Clone, Copy, Default)]
pub struct InputRequirements {
    /// Their times on one clock, as with `--from` and `--to`.
    pub common_clock: bool,
    pub rereading: bool,
    /// What they lack must be printed, since the output has no place for it.
    pub caveats: bool,
}

pub struct Inputs<'a> {
    pub files: FileSet,
    flags: &'a SelectionFlags,
    prints_caveats: bool,
}

pub enum Contents {
    Folded(Folded),
    Profile(Box<LoadedProfile>),
}

/// Carries both the reader's errors and a command's own out of [`FileSet::read`].
struct Failure(Problem);

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        Self(explain(error))
    }
}

impl<'a> Inputs<'a> {
    pub fn find(
        named: &[PathBuf],
        flags: &'a SelectionFlags,
        accept: Accept,
        needs: InputRequirements,
    ) -> Result<Self, Problem> {
        let options = FileSetOptions {
            accept,
            profile: flags.profile_options(),
            needs_common_clock: needs.common_clock,
            needs_rereading: needs.rereading,
            notify: print_notice,
        };
        let files = FileSet::find(named, options).map_err(explain)?;
        Ok(Self { files, flags, prints_caveats: needs.caveats })
    }

    /// As [`FileSet::read`], but it fails if the flags select nothing in any file.
    pub fn read<T: Send>(
        &mut self,
        purpose: Purpose,
        digest: impl Fn(&Path, Contents) -> T + Sync,
        mut take: impl FnMut(usize, T) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let prints_caveats = self.prints_caveats;
        let digest = |path: &Path, contents| match contents {
            import::Contents::Profile(loaded) => {
                let caveats = if prints_caveats { caveats(&loaded.profile) } else { Vec::new() };
                Ok((digest(path, Contents::Profile(loaded)), caveats))
            }
            import::Contents::Folded(file) => {
                let (folded, warnings) = Folded::read(file)?;
                warnings.iter().for_each(|text| print_notice(FileNotice::Warning { path, text }));
                Ok((digest(path, Contents::Folded(folded)), Vec::new()))
            }
        };
        let mut printed = FxHashSet::default();
        let mut has_taken = false;
        let result = self.files.read(purpose, digest, |index, (digest, caveats)| {
            caveats.into_iter().for_each(|caveat| print_new_caveat(caveat, &mut printed));
            has_taken = true;
            take(index, digest).map_err(Failure)
        });
        result.map_err(|Failure(problem)| problem)?;
        if has_taken {
            return Ok(());
        }
        self.check_flags()?;
        Err(Problem::new(
            "the flags choose nothing",
            "no one file has all that they ask for",
            "fewer of them",
        ))
    }

    /// As [`Self::read`], for files that were found with [`Accept::Recordings`].
    pub fn read_profiles<T: Send>(
        &mut self,
        purpose: Purpose,
        digest: impl Fn(&Path, LoadedProfile) -> T + Sync,
        mut take: impl FnMut(usize, T),
    ) -> Result<(), Problem> {
        let digest = |path: &Path, contents| match contents {
            Contents::Profile(loaded) => Some(digest(path, *loaded)),
            Contents::Folded(_) => None,
        };
        self.read(purpose, digest, |index, digest| {
            digest.into_iter().for_each(|digest| take(index, digest));
            Ok(())
        })?;
        self.check_flags()
    }

    /// Fails if a flag matches nothing in the files that were read.
    pub fn check_flags(&self) -> Result<(), Problem> {
        self.flags.check(&self.files.inventory)
    }

    /// A sentence for each file that was left out.
    pub fn left_out(&self) -> Vec<String> {
        let sentence = |file| format!("Left out: {}.", why_left_out(file));
        self.files.left_out.iter().map(sentence).collect()
    }
}

pub fn explain(error: FileError) -> Problem {
    error.explain(file_error)
}

/// A file that is cut short is no evidence of what the job did not do.
pub fn why_empty(view: View, profile: &Profile) -> &str {
    match profile.last_checkpoint.is_last || profile.origin() == Origin::Trace {
        true => view.why_empty(profile),
        false => "the recording is cut short, and the part that is whole has none of this",
    }
}

fn caveats(profile: &Profile) -> Vec<String> {
    match profile.origin() {
        Origin::Trace => operations::caveats(profile),
        _ => summary::caveats(profile, profile.shows_native()),
    }
}

fn print_new_caveat(caveat: String, printed: &mut FxHashSet<String>) {
    match printed.insert(caveat.clone()).then_some(printed.len()) {
        Some(..MAX_CAVEATS) => say!("{caveat}"),
        Some(MAX_CAVEATS) => say!("`gpuprof report --json` has the other files' notes."),
        _ => {}
    }
}

fn print_notice(notice: FileNotice<'_>) {
    match notice {
        FileNotice::LeftOut(file @ LeftOut::Unreadable(error)) => {
            let fix = error.explain(file_error).fix;
            say!("warning: {}; using the rest; try: {fix}", why_left_out(file));
        }
        FileNotice::LeftOut(duplicate) => {
            say!("warning: {}; using only one", why_left_out(duplicate))
        }
        FileNotice::Description { path, text, file_count: ..=MAX_DESCRIBED } => {
            say!("{}: {text}.", quoted(path));
        }
        FileNotice::Description { .. } => {}
        FileNotice::Warning { path, text } => say!("warning: {}: {text}", quoted(path)),
    }
}

fn why_left_out(file: &LeftOut) -> String {
    match file {
        LeftOut::Unreadable(error) => error.explain(file_error).what_and_why(),
        LeftOut::Duplicate { path, kept } if path == kept => {
            format!("{} is named twice", quoted(path))
        }
        LeftOut::Duplicate { path, kept } => {
            format!("{} duplicates all or part of {}", quoted(path), quoted(kept))
        }
    }
}
