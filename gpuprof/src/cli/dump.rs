use std::path::Path;

use anyhow::Result;

use super::{
    outputs,
    targets::{self, TargetArguments},
};
use crate::{
    analysis::{self, Profile, ProfileOptions, StackForm},
    capture,
    output::{
        dump::{self, LocalsByThread},
        summary,
    },
    python::{self, ThreadStack},
    recording::{Record, Site, Topic},
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Arguments {
    #[command(flatten)]
    targets: TargetArguments,

    /// Show native and kernel frames among Python's
    #[arg(long)]
    native: bool,

    /// Show each Python frame's arguments and variables, with likely secrets masked
    #[arg(long)]
    locals: bool,

    /// Write JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (records, sites) = capture::snapshot(&arguments.targets.find()?)?;
    let mut profile = Profile::new(ProfileOptions {
        form: StackForm::of_flags(arguments.native, false),
        ..Default::default()
    });
    records.iter().for_each(|record| profile.add(record));
    let locals = arguments.locals.then(|| read_locals(&mut profile, &sites));
    let groups = analysis::group_alike(&profile, &sites);

    let render = if arguments.json { dump::json } else { dump::text };
    let text = render(&profile, &groups, locals.as_ref());
    outputs::write_derived(Path::new("-"), &[], |file| file.write_all(text.as_bytes()))?;
    summary::caveats(&profile, true).iter().for_each(|caveat| say!("{caveat}"));
    targets::warn_of_clients(profile.names.processes.values().map(|process| &process.command));
    Ok(())
}

/// Adds notes to `profile` about the locals that are missing.
fn read_locals(profile: &mut Profile, sites: &[Site]) -> LocalsByThread {
    let stacks = sites.iter().filter_map(|site| {
        let (process, thread) = profile.names.owner(site.thread)?;
        Some(ThreadStack { process, thread, stack: &site.stack })
    });
    let locals = python::read_locals(&Vec::from_iter(stacks));
    for note in locals.notes {
        profile.add(&Record::note(Topic::General, note));
    }
    let as_shown =
        |variables: Vec<python::Variable>| {
            let variables = variables.into_iter();
            Vec::from_iter(variables.map(|python::Variable { name, value, is_argument }| {
                dump::Local { name, value, is_argument }
            }))
        };
    let threads = locals.by_thread.into_iter().map(|(thread, frames)| {
        (thread, frames.into_iter().map(|variables| variables.map(as_shown)).collect())
    });
    threads.collect()
}
