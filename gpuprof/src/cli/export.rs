use std::path::PathBuf;

use anyhow::Result;

use super::{
    inputs::{Accept, Inputs},
    outputs,
};
use crate::analysis::View;

#[derive(clap::Args)]
pub struct Arguments {
    /// Recordings, which are added up; - is stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The format to write
    #[arg(long, value_enum, default_value_t = Format::Folded)]
    format: Format,

    /// What to write
    #[arg(long, value_enum, default_value_t)]
    view: View,

    /// Show native and kernel frames among Python's
    #[arg(long)]
    native: bool,

    /// Where to write it; - is stdout
    #[arg(short, long, value_name = "PATH", default_value = "-")]
    output: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A line for each stack, with its weight in microseconds or calls
    Folded,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let inputs =
        Inputs::read(&arguments.files, arguments.view, arguments.native, Accept::Recordings)?;
    if inputs.folded.is_empty() {
        say!("warning: this view is empty: {}", inputs.why_empty.unwrap_or_default());
    }
    Ok(outputs::write_derived(&arguments.output, &arguments.files, |file| {
        match arguments.format {
            Format::Folded => inputs.folded.write(file),
        }
    })?)
}
