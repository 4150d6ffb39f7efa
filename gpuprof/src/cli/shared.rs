//! The flags that select a part of a recording, which all reading commands share.

use std::{fs, ops::RangeInclusive, time::Duration};

use crate::{
    analysis::{ProfileOptions, Selection, StackForm},
    frameworks::Ownership,
    import::Inventory,
    problem::Problem,
    text::{printable, range, short_list, short_ranges},
    units,
};

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Choosing a part")]
pub struct SelectionFlags {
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
    native: bool,

    /// Show PyTorch's ranges, modules and operators under your lines, without its own frames
    #[arg(long, conflicts_with = "native")]
    model: bool,

    /// Drop the ids of processes and threads, so that the stacks of like workers and ranks merge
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
        // A recording has absolute paths, so one that starts with a dot is resolved here.
        let resolve = |choice: &String| match choice.starts_with('.') {
            true => fs::canonicalize(choice)
                .map_or(choice.clone(), |path| path.to_string_lossy().into()),
            false => choice.clone(),
        };
        Ownership::new(self.own.iter().map(resolve).collect())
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

impl SelectionFlags {
    fn selection(&self) -> Selection {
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

    pub fn profile_options(&self) -> ProfileOptions {
        ProfileOptions {
            form: StackForm::of_flags(self.native, self.model),
            selection: self.selection(),
            ownership: self.own.ownership(),
            ..ProfileOptions::default()
        }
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
            ("--model", self.model),
        ];
        flags.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
    }

    /// Fails if a flag matches nothing in any of the files.
    pub fn check(&self, inventory: &Inventory) -> Result<(), Problem> {
        let selection = self.selection();
        check_ranks(&selection.ranks, inventory)?;
        check_tasks(&selection, inventory)?;
        check_own(&self.own.ownership(), inventory)?;
        check_times(&selection, inventory)
    }
}

fn check_ranks(ranks: &[RangeInclusive<u32>], inventory: &Inventory) -> Result<(), Problem> {
    let known = &inventory.ranks;
    let Some(absent) = ranks.iter().find(|&ranks| known.range(ranks.clone()).next().is_none())
    else {
        return Ok(());
    };
    let what = format!("cannot choose --rank {}", range(absent));
    Err(if known.is_empty() {
        Problem::new(
            what,
            "no process had a rank from torchrun, Slurm or Open MPI",
            "--pid instead",
        )
    } else {
        let fix = format!("one of {}", short_ranges(known.iter().copied()));
        Problem::new(what, "it is in none of these files", fix)
    })
}

fn check_tasks(selection: &Selection, inventory: &Inventory) -> Result<(), Problem> {
    if let Some(pid) = selection.pids.iter().find(|pid| !inventory.pids.contains(pid)) {
        let fix = format!("one of {}", short_list(&inventory.pids));
        return Err(Problem::new(format!("cannot choose --pid {pid}"), "it was not recorded", fix));
    }
    let is_known = |word: &String| {
        inventory.threads.iter().any(|(tid, name)| word.parse() == Ok(*tid) || name == word)
    };
    let Some(word) = selection.threads.iter().find(|word| !is_known(word)) else { return Ok(()) };
    let known = inventory.threads.iter().map(|(tid, name)| format!("{tid} ({name})"));
    Err(Problem::new(
        printable(&format!("cannot choose --thread {word}")),
        "no thread of the chosen processes has that id or name",
        printable(&format!("one of {}", short_list(known))),
    ))
}

fn check_own(ownership: &Ownership, inventory: &Inventory) -> Result<(), Problem> {
    match ownership.chosen().iter().find(|&choice| !inventory.own_choices.contains(choice)) {
        Some(choice) => Err(Problem::new(
            printable(&format!("cannot choose --own {choice}")),
            "no recorded frame is in that package or under that path",
            "a package as it is imported, such as `timm.models`, or a path as `report --json` has it",
        )),
        None => Ok(()),
    }
}

fn check_times(selection: &Selection, inventory: &Inventory) -> Result<(), Problem> {
    let start = inventory.start.unwrap_or(0);
    let cause = match (selection.from, selection.to) {
        (Some(from), Some(to)) if from >= to => "--from is not before --to",
        (Some(from), _) if from >= inventory.end => "--from is after the recording's end",
        (_, Some(to)) if to <= start => "--to is not after the recording's start",
        _ => return Ok(()),
    };
    let fix = format!("times from {} to {}", units::time(start), units::time(inventory.end));
    Err(Problem::new("there is no such stretch of time", cause, fix))
}
