//! Reads many files, several at a time, on a common clock and without counting any twice.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::{
    error::{Fault, FileError},
    file::{InputFile, LoadedProfile},
    folder::{self, Accept},
    inventory::Inventory,
    open::{FileKind, OpenFile},
    parallel,
    preview::Previews,
};
use crate::{
    analysis::{Profile, ProfileOptions, Purpose},
    recording::{Origin, Rank},
};

/// With more files than this, recordings get no second thread each to decode them.
const MAX_WITH_DECODER_THREAD: usize = 3;

pub struct FileSetOptions {
    pub accept: Accept,
    /// For each file's profile. The purpose, the host and the clock's offset are filled in.
    pub profile: ProfileOptions,
    /// Put the files on one clock even if the selection has no times.
    pub needs_common_clock: bool,
    /// The caller will read the files a second time.
    pub needs_rereading: bool,
    /// Called on the caller's thread, as soon as there is something to tell the user.
    pub notify: fn(FileNotice<'_>),
}

pub enum FileNotice<'a> {
    LeftOut(&'a LeftOut),
    /// What a trace holds, and how many files the set has.
    Description {
        path: &'a Path,
        text: &'a str,
        file_count: usize,
    },
    Warning {
        path: &'a Path,
        text: &'a str,
    },
}

/// A file that is of no use, where others are.
pub enum LeftOut {
    Unreadable(FileError),
    Duplicate { path: PathBuf, kept: PathBuf },
}

pub enum Contents {
    Profile(Box<LoadedProfile>),
    /// Not read yet: see [`super::folded::read`].
    Folded(OpenFile),
}

/// The files that were named, and those in the folders that were.
pub struct FileSet {
    /// All of them, even those that are left out.
    pub paths: Vec<PathBuf>,
    pub left_out: Vec<LeftOut>,
    /// Empty until [`Self::read`].
    pub inventory: Inventory,
    members: Vec<Member>,
    options: FileSetOptions,
    has_traces: bool,
}

struct Member {
    file: InputFile,
    /// What the common clock reads at the file's time zero.
    offset: u64,
}

/// All that is kept of a file once it has been read.
struct Outcome<T> {
    /// `None` if the selection has nothing in this file.
    digest: Option<T>,
    inventory: Inventory,
    description: Option<String>,
    warnings: Vec<String>,
    trace_id: Option<TraceId>,
}

/// Tells copies of a trace. Those of a recording are found without reading all of it.
#[derive(PartialEq, Eq, Hash)]
struct TraceId {
    host: String,
    start: u64,
    pids_and_ranks: Vec<(u32, Option<Rank>)>,
}

impl FileSet {
    /// `named` must not be empty. It fails only if no path gives a file.
    pub fn find(named: &[PathBuf], options: FileSetOptions) -> Result<Self, FileError> {
        let mut paths = Vec::new();
        let mut errors = Vec::new();
        for path in named {
            match folder::expand(path, options.accept) {
                Ok(found) => paths.extend(found),
                Err(fault) => errors.push(fault.in_file(path)),
            }
        }
        if paths.is_empty() {
            return Err(errors.swap_remove(0));
        }
        let is_reread = paths.len() > 1 || options.needs_rereading;
        let member = |path: &PathBuf| {
            let file = if is_reread { InputFile::rereadable(path)? } else { InputFile::new(path) };
            Ok(Member { file, offset: 0 })
        };
        let mut set = Self {
            members: paths.iter().map(member).collect::<Result<_, FileError>>()?,
            paths,
            left_out: Vec::new(),
            inventory: Inventory::default(),
            options,
            has_traces: false,
        };
        errors.into_iter().for_each(|error| set.leave_out(LeftOut::Unreadable(error)));
        if set.members.len() > 1 {
            set.align_and_deduplicate();
        }
        Ok(set)
    }

    /// How many files it will read.
    pub fn count(&self) -> usize {
        self.members.len()
    }

    pub fn file(&self, index: usize) -> &InputFile {
        &self.members[index].file
    }

    /// Reads the files in parallel. Each is reduced by `digest` on the thread that read it, so that
    /// few profiles are in memory at once. `take` gets the digests in order, with their indices.
    ///
    /// A file that cannot be read is left out, unless none can be.
    pub fn read<T: Send, E: From<FileError>>(
        &mut self,
        purpose: Purpose,
        digest: impl Fn(&Path, Contents) -> Result<T, Fault> + Sync,
        mut take: impl FnMut(usize, T) -> Result<(), E>,
    ) -> Result<(), E> {
        let notify = self.options.notify;
        let file_count = self.count();
        let mut errors = Vec::new();
        let mut duplicates = Vec::new();
        let mut inventory = Inventory::default();
        let mut traces = FxHashMap::<TraceId, &Path>::default();
        let work = |member: &Member| self.read_member(member, purpose, &digest);
        parallel::map_in_order(&self.members, self.has_traces, work, |index, outcome| {
            let path = self.file(index).path.as_path();
            let outcome = match outcome {
                Ok(outcome) => outcome,
                Err(fault) => {
                    errors.push(fault.in_file(path));
                    return Ok(());
                }
            };
            if let Some(id) = outcome.trace_id
                && let Some(kept) = traces.get(&id).copied().or_else(|| traces.insert(id, path))
            {
                let duplicate = LeftOut::Duplicate { path: path.into(), kept: kept.into() };
                notify(FileNotice::LeftOut(&duplicate));
                duplicates.push(duplicate);
                return Ok(());
            }
            inventory.merge(outcome.inventory);
            if let Some(text) = &outcome.description {
                notify(FileNotice::Description { path, text, file_count });
            }
            outcome.warnings.iter().for_each(|text| notify(FileNotice::Warning { path, text }));
            outcome.digest.map_or(Ok(()), |digest| take(index, digest))
        })?;

        let fatal = (errors.len() == file_count).then(|| errors.remove(0));
        errors.into_iter().for_each(|error| self.leave_out(LeftOut::Unreadable(error)));
        self.left_out.extend(duplicates);
        self.inventory = inventory;
        fatal.map_or(Ok(()), |error| Err(error.into()))
    }

    /// Reads one file again, for another purpose.
    pub fn reread(&self, index: usize, purpose: Purpose) -> Result<Profile, FileError> {
        let member = &self.members[index];
        let mut profile = self.empty_profile(member, purpose);
        member.file.replay(|record| profile.add(&record))?;
        profile.prune();
        profile.finish();
        Ok(profile)
    }

    fn align_and_deduplicate(&mut self) {
        let selection = &self.options.profile.selection;
        let needs_times =
            self.options.needs_common_clock || selection.from.or(selection.to).is_some();
        let files = Vec::from_iter(self.members.iter().map(|member| &member.file));
        let previews = Previews::read(&files, needs_times);
        self.options.profile.shows_host = previews.has_several_hosts();
        self.has_traces = previews.has_traces();
        for (index, offset) in previews.clock_offsets() {
            self.members[index].offset = offset;
        }
        let duplicates = previews.duplicates();
        for &(copy, original) in &duplicates {
            let [path, kept] = [copy, original].map(|index| self.file(index).path.clone());
            self.leave_out(LeftOut::Duplicate { path, kept });
        }
        for &(copy, _) in duplicates.iter().rev() {
            self.members.remove(copy);
        }
    }

    fn leave_out(&mut self, file: LeftOut) {
        (self.options.notify)(FileNotice::LeftOut(&file));
        self.left_out.push(file);
    }

    fn empty_profile(&self, member: &Member, purpose: Purpose) -> Profile {
        let mut options = ProfileOptions { purpose, ..self.options.profile.clone() };
        options.selection.offset = member.offset;
        Profile::new(options)
    }

    fn read_member<T>(
        &self,
        member: &Member,
        purpose: Purpose,
        digest: impl Fn(&Path, Contents) -> Result<T, Fault>,
    ) -> Result<Outcome<T>, Fault> {
        let path = &member.file.path;
        let file = member.file.open()?;
        if file.kind() == FileKind::Other && self.options.accept == Accept::RecordingsAndFolded {
            return Ok(Outcome {
                digest: Some(digest(path, Contents::Folded(file))?),
                inventory: Inventory::default(),
                description: None,
                warnings: Vec::new(),
                trace_id: None,
            });
        }
        let profile = self.empty_profile(member, purpose);
        let loaded = LoadedProfile::read(file, profile, self.count() > MAX_WITH_DECODER_THREAD)?;
        let is_selected = self.count() == 1 || !loaded.profile.is_unselected();
        Ok(Outcome {
            inventory: Inventory::of(&loaded.profile),
            description: loaded.description.clone(),
            warnings: loaded.warnings.clone(),
            trace_id: TraceId::of(&loaded.profile),
            digest: is_selected
                .then(|| digest(path, Contents::Profile(loaded.into())))
                .transpose()?,
        })
    }
}

impl TraceId {
    fn of(profile: &Profile) -> Option<Self> {
        let segment =
            profile.first_segment.as_ref().filter(|_| profile.origin() == Origin::Trace)?;
        let processes = profile.names.processes.values();
        Some(Self {
            host: segment.host.clone(),
            start: segment.unix_origin,
            pids_and_ranks: processes.map(|process| (process.pid, process.rank.clone())).collect(),
        })
    }
}
