use std::{
    io::{BufWriter, Write},
    path::PathBuf,
};

use anyhow::{Result, ensure};

use super::{
    inputs::{self, Accept, Input, Inputs, Needs, Reading},
    outputs, quoted,
    shared::Shared,
};
use crate::{
    analysis::{Profile, View},
    output::{calls, operations, perfetto, pprof::Pprof, rows},
    problem::Problem,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Recordings, torch.profiler traces or folders of them, which are added up; - is stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The format to write
    #[arg(long, value_enum, default_value_t = Format::Folded)]
    format: Format,

    /// What to write as folded stacks or pprof [default: time]
    #[arg(long)]
    view: Option<View>,

    /// Where to write it; - is stdout
    #[arg(short, long, value_name = "PATH", default_value = "-")]
    output: PathBuf,

    #[command(flatten)]
    shared: Shared,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A line for each stack, with its weight in microseconds, calls or bytes
    Folded,
    /// Google's format for profiles, which pprof, Pyroscope, Parca and speedscope read
    Pprof,
    /// A timeline of threads, GPU streams and counters, for Perfetto's viewer
    Perfetto,
    /// A table of CUDA calls and ioctls, with kernels' full names, grids, sizes and errors
    Calls,
    /// A table of measured kernels, copies and memsets, with their counts and times
    Operations,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    match arguments.format {
        Format::Folded => export_folded(arguments),
        Format::Pprof => export_pprof(arguments),
        Format::Perfetto => export_perfetto(arguments),
        Format::Calls => export_table(
            arguments,
            &Table {
                name: "calls",
                columns: calls::COLUMNS,
                rows: calls::rows,
                like: View::Launches,
            },
        ),
        Format::Operations => export_table(
            arguments,
            &Table {
                name: "operations",
                columns: operations::COLUMNS,
                rows: operations::rows,
                like: View::Kernels,
            },
        ),
    }
}

impl Arguments {
    fn inputs(&self, second_reading: bool) -> Result<Inputs<'_>, Problem> {
        let needs = Needs { caveats: true, second_reading, ..Needs::default() };
        Inputs::find(&self.files, &self.shared, Accept::Recordings, needs)
    }
}

fn export_folded(arguments: &Arguments) -> Result<()> {
    let mut inputs = arguments.inputs(false)?;
    let stacks = inputs.add_up(arguments.view.unwrap_or_default())?;
    if stacks.folded.is_empty() {
        say!("warning: this view is empty: {}", stacks.why_empty.unwrap_or_default());
    }
    Ok(outputs::write_derived(&arguments.output, &inputs.paths, |file| stacks.folded.write(file))?)
}

fn export_pprof(arguments: &Arguments) -> Result<()> {
    outputs::check_binary(&arguments.output, "out.pb.gz")?;
    let view = arguments.view.unwrap_or_default();
    let mut inputs = arguments.inputs(false)?;
    let mut pprof = Pprof::new(view, arguments.shared.merge);
    let mut why_empty = String::new();
    inputs.read_profiles(
        |_| {},
        |_, reading| reading.profile,
        |_, profile| {
            pprof.add(&profile);
            why_empty = inputs::why_empty(view, &profile).into();
        },
    )?;
    if pprof.is_empty() {
        say!("warning: this view is empty: {why_empty}");
    }
    Ok(outputs::write_derived(&arguments.output, &inputs.paths, |file| pprof.write(file))?)
}

fn export_perfetto(arguments: &Arguments) -> Result<()> {
    refuse_view(arguments, "perfetto", "a timeline has all threads and GPUs")?;
    outputs::check_binary(&arguments.output, "out.pftrace")?;
    // A thread gets its name late, so the first reading finds out who is who, and who is chosen.
    let mut inputs = arguments.inputs(true)?;
    let mut profiles = Vec::new();
    inputs.read_profiles(
        |_| {},
        |_, reading| reading.profile,
        |index, it| profiles.push((index, it)),
    )?;
    let mut unread = Ok(());
    let written = outputs::write_derived(&arguments.output, &inputs.paths, |file| {
        let mut trace =
            perfetto::Trace::new(file, profiles.iter().map(|it| &it.1), arguments.shared.merge);
        for (index, profile) in &profiles {
            let input = &inputs.files[*index];
            let name = input.path.file_name().unwrap_or_default().to_string_lossy();
            let mut timeline = trace.timeline(profile, &name);
            unread = input.replay(|record| timeline.add(&record));
            timeline.finish();
            if unread.is_err() {
                return Err(std::io::ErrorKind::Other.into());
            }
        }
        trace.finish()
    });
    Ok(unread.and(written)?)
}

fn refuse_view(arguments: &Arguments, format: &str, cause: &str) -> Result<()> {
    let what = format!("cannot export a view as {format}");
    ensure!(arguments.view.is_none(), Problem::new(what, cause, "leave out --view"));
    Ok(())
}

struct Table {
    name: &'static str,
    columns: &'static str,
    rows: fn(&Profile) -> Vec<String>,
    /// The view that is empty when this is, and for the same reason.
    like: View,
}

fn export_table(arguments: &Arguments, table: &Table) -> Result<()> {
    let name = table.name;
    refuse_view(arguments, name, &format!("the table has all {name}"))?;
    let mut inputs = arguments.inputs(false)?;
    let mut rows = Vec::new();
    let rows_of = |input: &Input, Reading { profile, .. }| {
        let own = (table.rows)(&profile);
        if own.is_empty() {
            say!(
                "warning: {} has no {name}: {}",
                quoted(&input.path),
                table.like.why_empty(&profile)
            );
        }
        own
    };
    inputs.read_profiles(
        |profile| profile.keeps_sizes = true,
        rows_of,
        |_, own| rows.extend(own),
    )?;
    if arguments.shared.merge {
        rows = rows::merged(table.columns, &rows);
    }
    Ok(outputs::write_derived(&arguments.output, &inputs.paths, |file| {
        let mut file = BufWriter::new(file);
        writeln!(file, "{}", table.columns)?;
        rows.iter().try_for_each(|row| writeln!(file, "{row}"))?;
        file.flush()
    })?)
}
