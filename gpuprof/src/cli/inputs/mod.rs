//! Reads the files that commands are given, several at a time, telling their kinds apart by content.

mod folded;
mod folder;
mod open;
mod outline;
mod parallel;
mod stacks;
mod streams;

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

pub use open::holds_recording_or_trace;
use open::{UpToCut, open};
use rustc_hash::{FxHashMap, FxHashSet};
pub use stacks::why_empty;

use super::{
    file_error, quoted,
    shared::{Matches, Shared},
    traces,
};
use crate::{
    analysis::Profile,
    import::trace,
    output::{folded::Folded, operations, summary},
    problem::Problem,
    recording::{self, Rank, ReadError, Record},
    units,
};

/// Different caveats that are said, however many files have their own.
const MOST_CAVEATS: usize = 24;
/// Up to so many recordings each get a second thread to decode them.
const FEW: usize = 3;
/// More traces than this get no line each.
const MOST_DESCRIBED: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Accept {
    Recordings,
    RecordingsAndFolded,
}

/// What a command needs of its files, beyond reading each once.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// Their times on one clock, as `--from` and `--to` do anyway.
    pub common_clock: bool,
    pub second_reading: bool,
    /// That what they lack is said, as the output has no place for it.
    pub caveats: bool,
}

/// The files that were named, and those in the folders that were.
pub struct Inputs<'a> {
    pub files: Vec<Input>,
    /// With those that are left out, which no output may replace either.
    pub paths: Vec<PathBuf>,
    /// A sentence for each that is of no use.
    pub left_out: Vec<String>,
    pub matches: Matches,
    shared: &'a Shared,
    accept: Accept,
    needs: Needs,
    has_several_hosts: bool,
    has_traces: bool,
}

pub struct Input {
    pub path: PathBuf,
    /// Of a pipe that has to be read twice.
    copy: Option<File>,
    /// What the common clock reads at its time zero.
    offset: u64,
}

pub enum Contents {
    Folded(Folded),
    Profile(Box<Reading>),
}

pub struct Reading {
    pub profile: Profile,
    /// Why it ends early.
    pub damage: Option<String>,
    /// What is said of it, once those before it are done.
    pub description: Option<String>,
    pub warnings: Vec<String>,
}

/// What tells one trace from another: host, start, and each process's PID and rank.
type Identity = (String, u64, Vec<(u32, Option<Rank>)>);

/// All that is kept of a file once it has been read.
struct Outcome<T> {
    /// `None` if the flags choose nothing in it.
    digest: Option<T>,
    matches: Matches,
    remarks: Vec<String>,
    caveats: Vec<String>,
    identity: Option<Identity>,
}

impl<'a> Inputs<'a> {
    pub fn find(
        named: &[PathBuf],
        shared: &'a Shared,
        accept: Accept,
        needs: Needs,
    ) -> Result<Self, Problem> {
        let mut paths = Vec::new();
        let mut problems = Vec::new();
        for path in named {
            match folder::files_of(path, accept) {
                Ok(found) => paths.extend(found),
                Err(problem) => problems.push(problem),
            }
        }
        if paths.is_empty() {
            return Err(problems.swap_remove(0));
        }
        let is_read_twice = paths.len() > 1 || needs.second_reading;
        let input = |path: &PathBuf| {
            let copy = is_read_twice.then(|| open::copy_of_stream(path)).transpose()?.flatten();
            Ok(Input { path: path.clone(), copy, offset: 0 })
        };
        let files = paths.iter().map(input).collect::<Result<_, _>>()?;
        let (left_out, matches, has_several_hosts, has_traces) = Default::default();
        let mut inputs = Self {
            files,
            paths,
            left_out,
            matches,
            shared,
            accept,
            needs,
            has_several_hosts,
            has_traces,
        };
        inputs.left_out.extend(problems.iter().map(skipped));
        if inputs.files.len() > 1 {
            inputs.line_up();
        }
        Ok(inputs)
    }

    /// Reads the files side by side, and has each `digest`ed at once, so that few are in memory.
    /// `take` gets the results in order, each with its file's index.
    pub fn read<T: Send>(
        &mut self,
        prepare: impl Fn(&mut Profile) + Sync,
        digest: impl Fn(&Input, Contents) -> T + Sync,
        mut take: impl FnMut(usize, T) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let mut problems = Vec::new();
        let mut duplicates = Vec::new();
        let mut taken = 0;
        let mut matches = Matches::default();
        let mut caveats = FxHashSet::default();
        let mut seen = FxHashMap::default();
        let work =
            |input: &Input| Ok(self.outcome(self.load(input, &prepare)?, |it| digest(input, it)));
        parallel::in_order(&self.files, self.has_traces, work, |index, outcome| {
            let outcome: Outcome<T> = match outcome {
                Ok(outcome) => outcome,
                Err(problem) => {
                    problems.push(problem);
                    return Ok(());
                }
            };
            let path = &self.files[index].path;
            if let Some(identity) = outcome.identity {
                if let Some(&first) = seen.get(&identity) {
                    duplicates.push(duplicate(path, first));
                    return Ok(());
                }
                seen.insert(identity, path.as_path());
            }
            matches.absorb(outcome.matches);
            outcome.remarks.iter().for_each(|remark| say!("{remark}"));
            for caveat in outcome.caveats {
                match caveats.insert(caveat.clone()).then_some(caveats.len()) {
                    Some(MOST_CAVEATS) => {
                        say!("`gpuprof report --json` has the other files' notes.")
                    }
                    Some(..MOST_CAVEATS) => say!("{caveat}"),
                    _ => {}
                }
            }
            taken += usize::from(outcome.digest.is_some());
            outcome.digest.map_or(Ok(()), |digest| take(index, digest))
        })?;
        if problems.len() == self.files.len() {
            problems[1..].iter().for_each(|problem| drop(skipped(problem)));
            return Err(problems.swap_remove(0));
        }
        self.left_out.extend(problems.iter().map(skipped).chain(duplicates));
        self.matches = matches;
        if taken > 0 {
            return Ok(());
        }
        self.matches.check(self.shared)?;
        Err(Problem::new(
            "the flags choose nothing",
            "no one file has all that they ask for",
            "fewer of them",
        ))
    }

    /// As [`Self::read`], for files that must be recordings or traces.
    pub fn read_profiles<T: Send>(
        &mut self,
        prepare: impl Fn(&mut Profile) + Sync,
        digest: impl Fn(&Input, Reading) -> T + Sync,
        mut take: impl FnMut(usize, T),
    ) -> Result<(), Problem> {
        let digest = |input: &Input, contents| match contents {
            Contents::Profile(reading) => Some(digest(input, *reading)),
            Contents::Folded(_) => None,
        };
        self.read(prepare, digest, |index, digest| {
            digest.into_iter().for_each(|digest| take(index, digest));
            Ok(())
        })?;
        self.matches.check(self.shared)
    }

    /// A file's profile once more. It says nothing, since the first reading has told of any damage.
    pub fn read_again(
        &self,
        index: usize,
        prepare: impl Fn(&mut Profile),
    ) -> Result<Profile, Problem> {
        let input = &self.files[index];
        let mut profile = self.empty_profile(input, prepare);
        input.replay(|record| profile.add(&record))?;
        profile.prune();
        profile.finish();
        Ok(profile)
    }

    fn empty_profile(&self, input: &Input, prepare: impl Fn(&mut Profile)) -> Profile {
        let mut profile = self.shared.profile();
        (profile.shows_host, profile.selection.offset) = (self.has_several_hosts, input.offset);
        prepare(&mut profile);
        profile
    }

    fn load(&self, input: &Input, prepare: impl Fn(&mut Profile)) -> Result<Contents, Problem> {
        let path = &input.path;
        let (start, file) = open(&input.path, input.copy.as_ref())?;
        let profile = self.empty_profile(input, prepare);
        let reading = if trace::is_json(&start) {
            traces::read(path, file, profile)?
        } else if self.accept == Accept::Recordings || recording::is_recording(&start) {
            read_recording(path, file, profile, self.files.len() > FEW)?
        } else {
            return folded::read(path, &start, file).map(Contents::Folded);
        };
        Ok(Contents::Profile(reading.into()))
    }

    fn outcome<T>(&self, contents: Contents, digest: impl FnOnce(Contents) -> T) -> Outcome<T> {
        let mut outcome = Outcome {
            digest: None,
            matches: Matches::default(),
            remarks: Vec::new(),
            caveats: Vec::new(),
            identity: None,
        };
        let mut is_chosen = true;
        if let Contents::Profile(reading) = &contents {
            let profile = &reading.profile;
            is_chosen = self.files.len() == 1 || !profile.is_unselected();
            outcome.matches.add(profile);
            let description =
                reading.description.iter().filter(|_| self.files.len() <= MOST_DESCRIBED);
            outcome.remarks = description.chain(&reading.warnings).cloned().collect();
            outcome.identity =
                profile.trace_note().and(profile.first_segment.as_ref()).map(|segment| {
                    let processes =
                        profile.names.processes.values().map(|it| (it.pid, it.rank.clone()));
                    (segment.host.clone(), segment.unix_origin, processes.collect())
                });
            outcome.caveats = match profile.trace_note() {
                _ if !self.needs.caveats || !is_chosen => Vec::new(),
                Some(_) => operations::caveats(profile),
                None => summary::caveats(profile, profile.shows_native),
            };
        }
        Outcome { digest: is_chosen.then(|| digest(contents)), ..outcome }
    }
}

impl Input {
    /// Says nothing, since the first reading has told of any damage.
    pub fn replay(&self, deliver: impl FnMut(Record)) -> Result<(), Problem> {
        let (start, file) = open(&self.path, self.copy.as_ref())?;
        let is_read = match trace::is_json(&start) {
            true => trace::read(file, deliver).is_ok(),
            false => recording::read(UpToCut(file), deliver).is_ok(),
        };
        is_read.then_some(()).ok_or_else(|| {
            cannot_read(&self.path, "it changed while it was read", "the same command again")
        })
    }
}

fn read_recording(
    path: &Path,
    file: impl Read,
    mut profile: Profile,
    is_one_of_many: bool,
) -> Result<Reading, Problem> {
    let deliver = |record| profile.add(&record);
    let damage = match is_one_of_many {
        true => recording::read_one_of_many(UpToCut(file), deliver),
        false => recording::read(UpToCut(file), deliver),
    };
    let damage = damage.map_err(|error| match error {
        ReadError::Io(error) => unreadable(path, &error),
        ReadError::NotARecording => cannot_read(
            path,
            "it is not a recording",
            "the .gpuprof file that `record` wrote, or a torch.profiler trace",
        ),
        ReadError::NewerVersion(version) => cannot_read(
            path,
            format!("it is in format {version}, which is newer than this gpuprof"),
            "upgrade gpuprof",
        ),
    })?;
    profile.finish();
    let start = profile.first_segment.as_ref().map_or(0, |it| it.start);
    let whole = units::time(profile.last_checkpoint.time.saturating_sub(start));
    let damage = damage.map(|damage| format!("{damage}; using its first {whole}"));
    let warnings =
        Vec::from_iter(damage.iter().map(|it| format!("warning: {}: {it}", quoted(path))));
    Ok(Reading { profile, damage, description: None, warnings })
}

/// Warns of a file that cannot be read, and returns a note for the output.
fn skipped(problem: &Problem) -> String {
    say!("warning: {}; using the rest; try: {}", problem.what_and_why(), problem.fix);
    format!("Left out: {}.", problem.what_and_why())
}

/// Likewise for one that would be counted twice.
fn duplicate(path: &Path, kept: &Path) -> String {
    let why = match path == kept {
        true => format!("{} is named twice", quoted(path)),
        false => format!("{} duplicates all or part of {}", quoted(path), quoted(kept)),
    };
    say!("warning: {why}; using only one");
    format!("Left out: {why}.")
}

pub fn cannot_read(path: &Path, cause: impl ToString, fix: impl ToString) -> Problem {
    Problem::new(format!("cannot read {}", quoted(path)), cause, fix)
}

pub fn unreadable(path: &Path, error: &io::Error) -> Problem {
    let fix = match error.kind() {
        io::ErrorKind::UnexpectedEof => {
            return cannot_read(path, "it is cut short", "copy it again from where it was made");
        }
        io::ErrorKind::NotFound => "check the path, or make it with `gpuprof record`",
        io::ErrorKind::PermissionDenied => "ask its owner for the right to read it",
        io::ErrorKind::FileTooLarge => {
            return cannot_read(path, error, "check that it is the profile that you meant");
        }
        _ => "copy it again from where it was made",
    };
    cannot_read(path, file_error(error), fix)
}
