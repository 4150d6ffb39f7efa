//! The flags that all commands which read recordings have.

use std::{collections::BTreeSet, fs, ops::RangeInclusive, time::Duration};

use crate::{
    analysis::{Profile, Selection},
    frameworks::Ownership,
    problem::Problem,
    text::{printable, range, short_list, short_ranges},
    units,
};

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Choosing a part")]
pub struct Shared {
    /// Only these processes
    #[arg(long, value_delimiter = ',', value_name = "PID[,PID...]")]
    pid: Vec<u32>,

    /// Only these ranks, such as 0,4-7
    #[arg(long, value_delimiter = ',', value_parser = parse_ranks, value_name = "RANK[,RANK...]")]
    rank: Vec<RangeInclusive<u32>>,

    /// Only this thread, by id or name; may be repeated
    #[arg(long, value_name = "TID|NAME")]
    thread: Vec<String>,

    /// Only from this time after the start of recording, such as 0.22, 1.5s or 2m
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    from: Option<Duration>,

    /// Only up to this time
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    to: Option<Duration>,

    /// Show native and kernel frames among Python's
    #[arg(long)]
    pub native: bool,

    /// Drop the ids of processes and threads, so that like workers and ranks share a tower
    #[arg(long)]
    pub merge: bool,

    #[command(flatten)]
    pub own: OwnArgument,
}

#[derive(Clone, Default, clap::Args)]
pub struct OwnArgument {
    /// Treat this file, folder or package as your own code; may be repeated
    #[arg(long, value_name = "PATH|PACKAGE")]
    own: Vec<String>,
}

impl OwnArgument {
    pub fn ownership(&self) -> Ownership {
        // A recording has whole paths. One that starts with a dot is surely from this folder.
        let whole = |choice: &String| match choice.starts_with('.') {
            true => fs::canonicalize(choice)
                .map_or(choice.clone(), |path| path.to_string_lossy().into()),
            false => choice.clone(),
        };
        Ownership::new(self.own.iter().map(whole).collect())
    }
}

pub fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let seconds = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
    let time = seconds().or_else(|| humantime::parse_duration(text).ok());
    time.ok_or("give a time such as 30, 1.5s, 200ms or 5m")
}

fn parse_ranks(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let ends = first.trim().parse().ok().zip(last.trim().parse().ok());
    let ranks = ends.map(|(first, last)| first..=last).filter(|ranks| !ranks.is_empty());
    ranks.ok_or("give ranks such as 3, or 0,4-7")
}

impl Shared {
    pub fn selection(&self) -> Selection {
        let [from, to] = [self.from, self.to]
            .map(|time| time.map(|time| time.as_nanos().try_into().unwrap_or(u64::MAX)));
        // A name may hold a comma, but a list of ids is what people type.
        let words = |word: &String| match word.split(',').all(|id| id.parse::<u32>().is_ok()) {
            true => word.split(',').map(String::from).collect(),
            false => vec![word.clone()],
        };
        Selection {
            pids: self.pid.clone(),
            threads: self.thread.iter().flat_map(words).collect(),
            ranks: self.rank.clone(),
            from,
            to,
            offset: 0,
        }
    }

    /// An empty one, to be filled.
    pub fn profile(&self) -> Profile {
        let mut profile = Profile::new(self.native);
        profile.selection = self.selection();
        profile.ownership = self.own.ownership();
        profile
    }

    /// The first flag that a folded file cannot follow.
    pub fn needs_recording(&self) -> Option<&'static str> {
        let flags = [
            ("--pid", !self.pid.is_empty()),
            ("--rank", !self.rank.is_empty()),
            ("--thread", !self.thread.is_empty()),
            ("--from", self.from.is_some()),
            ("--to", self.to.is_some()),
            ("--native", self.native),
        ];
        flags.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
    }
}

/// What the files turned out to hold, so that a flag which matches nothing in any can be refused.
#[derive(Default)]
pub struct Matches {
    pids: BTreeSet<u32>,
    ranks: BTreeSet<u32>,
    /// Of the chosen processes.
    threads: BTreeSet<(u32, String)>,
    /// The choices of `--own` that mean some file.
    own: BTreeSet<String>,
    earliest: Option<u64>,
    latest: u64,
}

impl Matches {
    pub fn add(&mut self, profile: &Profile) {
        let names = &profile.names;
        self.pids.extend(names.processes.values().map(|process| process.pid));
        for (process, thread) in names.threads.keys().filter_map(|&key| names.owner(key)) {
            if profile.selection.has_process(process) {
                self.threads.insert((thread.tid, thread.shown_name(process).into()));
            }
        }
        self.ranks.extend(names.processes.values().filter_map(|it| Some(it.rank.as_ref()?.number)));
        self.own.extend(profile.choices_in_use());
        let start = profile.first_segment.as_ref().map_or(0, |segment| segment.start);
        let [start, end] = [start, profile.last_checkpoint.time]
            .map(|it| it.saturating_add(profile.selection.offset));
        self.absorb(Self { earliest: Some(start), latest: end, ..Self::default() });
    }

    pub fn absorb(&mut self, other: Self) {
        self.pids.extend(other.pids);
        self.ranks.extend(other.ranks);
        self.threads.extend(other.threads);
        self.own.extend(other.own);
        self.earliest = self.earliest.into_iter().chain(other.earliest).min();
        self.latest = self.latest.max(other.latest);
    }

    pub fn check(&self, shared: &Shared) -> Result<(), Problem> {
        let Selection { pids, threads, ranks, from, to, .. } = shared.selection();
        if let Some(absent) = ranks.iter().find(|&it| self.ranks.range(it.clone()).next().is_none())
        {
            let (cause, fix) = match self.ranks.is_empty() {
                true => (
                    "no process had a rank from torchrun, Slurm or Open MPI",
                    "--pid instead".into(),
                ),
                false => (
                    "it is in none of these files",
                    format!("one of {}", short_ranges(self.ranks.iter().copied())),
                ),
            };
            return Err(Problem::new(
                format!("cannot choose --rank {}", range(absent)),
                cause,
                fix,
            ));
        }
        if let Some(pid) = pids.iter().find(|pid| !self.pids.contains(pid)) {
            let fix = format!("one of {}", short_list(&self.pids));
            return Err(Problem::new(
                format!("cannot choose --pid {pid}"),
                "it was not recorded",
                fix,
            ));
        }
        let is_known = |word: &&String| {
            self.threads.iter().any(|(tid, name)| word.parse() == Ok(*tid) || name == *word)
        };
        if let Some(word) = threads.iter().find(|word| !is_known(word)) {
            let known = self.threads.iter().map(|(tid, name)| format!("{tid} ({name})"));
            return Err(Problem::new(
                printable(&format!("cannot choose --thread {word}")),
                "no thread of the chosen processes has that id or name",
                printable(&format!("one of {}", short_list(known))),
            ));
        }
        let ownership = shared.own.ownership();
        if let Some(choice) = ownership.chosen().iter().find(|&choice| !self.own.contains(choice)) {
            return Err(Problem::new(
                printable(&format!("cannot choose --own {choice}")),
                "no recorded frame is in that package or under that path",
                "a package as it is imported, such as `timm.models`, or a path as `report --json` has it",
            ));
        }
        let earliest = self.earliest.unwrap_or(0);
        let latest = self.latest;
        let cause = match (from, to) {
            (Some(from), Some(to)) if from >= to => "--from is not before --to",
            (Some(from), _) if from >= latest => "--from is after the recording's end",
            (_, Some(to)) if to <= earliest => "--to is not after the recording's start",
            _ => return Ok(()),
        };
        let fix = format!("times from {} to {}", units::time(earliest), units::time(latest));
        Err(Problem::new("there is no such stretch of time", cause, fix))
    }
}
