use std::path::Path;

use anyhow::Result;

use super::{
    outputs,
    targets::{self, TargetArguments},
};
use crate::{
    analysis::{self, Profile},
    capture,
    output::{dump, summary},
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Arguments {
    #[command(flatten)]
    targets: TargetArguments,

    /// Show native and kernel frames among Python's
    #[arg(long)]
    native: bool,

    /// Write JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (records, sites) = capture::snapshot(&arguments.targets.find()?)?;
    let mut profile = Profile::new(arguments.native);
    records.iter().for_each(|record| profile.add(record));
    let groups = analysis::group_alike(&profile, &sites);

    let text = if arguments.json { dump::json } else { dump::text }(&profile, &groups);
    outputs::write_derived(Path::new("-"), &[], |file| file.write_all(text.as_bytes()))?;
    summary::caveats(&profile, true).iter().for_each(|caveat| say!("{caveat}"));
    targets::warn_of_clients(profile.names.processes.values().map(|process| &process.command));
    Ok(())
}
