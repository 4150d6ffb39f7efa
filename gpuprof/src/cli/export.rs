use std::{
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use super::{
    inputs::{self, InputRequirements, Inputs},
    messages::quoted,
    outputs,
    shared::SelectionFlags,
    view_totals::ViewTotals,
};
use crate::{
    analysis::{Profile, Purpose, View},
    import::{Accept, LoadedProfile},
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
    flags: SelectionFlags,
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
                similar_view: View::Launches,
            },
        ),
        Format::Operations => export_table(
            arguments,
            &Table {
                name: "operations",
                columns: operations::COLUMNS,
                rows: operations::rows,
                similar_view: View::Kernels,
            },
        ),
    }
}

impl Arguments {
    fn inputs(&self, rereading: bool) -> Result<Inputs<'_>, Problem> {
        let needs = InputRequirements { caveats: true, rereading, ..InputRequirements::default() };
        Inputs::find(&self.files, &self.flags, Accept::Recordings, needs)
    }
}

fn export_folded(arguments: &Arguments) -> Result<()> {
    let mut inputs = arguments.inputs(false)?;
    let view = arguments.view.unwrap_or_default();
    let totals = ViewTotals::read(&mut inputs, view, arguments.flags.merge)?;
    if totals.folded.is_empty() {
        say!("warning: this view is empty: {}", totals.why_empty.unwrap_or_default());
    }
    Ok(outputs::write_derived(&arguments.output, &inputs.files.paths, |file| {
        totals.folded.write(file)
    })?)
}

fn export_pprof(arguments: &Arguments) -> Result<()> {
    outputs::check_binary(&arguments.output, "out.pb.gz")?;
    let view = arguments.view.unwrap_or_default();
    let mut inputs = arguments.inputs(false)?;
    let mut pprof = Pprof::new(view, arguments.flags.merge);
    let mut why_empty = String::new();
    inputs.read_profiles(
        Purpose::Views,
        |_, loaded| loaded.profile,
        |_, profile| {
            pprof.add(&profile);
            why_empty = inputs::why_empty(view, &profile).into();
        },
    )?;
    if pprof.is_empty() {
        say!("warning: this view is empty: {why_empty}");
    }
    Ok(outputs::write_derived(&arguments.output, &inputs.files.paths, |file| pprof.write(file))?)
}

fn export_perfetto(arguments: &Arguments) -> Result<()> {
    refuse_view(arguments, "perfetto", "a timeline has all threads and GPUs")?;
    outputs::check_binary(&arguments.output, "out.pftrace")?;
    // A thread's name comes late in a file, so a first pass finds the names and applies the selection.
    let mut inputs = arguments.inputs(true)?;
    let mut profiles = Vec::new();
    inputs.read_profiles(
        Purpose::Views,
        |_, loaded| loaded.profile,
        |index, profile| profiles.push((index, profile)),
    )?;
    let mut replayed = Ok(());
    let written = outputs::write_derived(&arguments.output, &inputs.files.paths, |file| {
        let mut trace = perfetto::Trace::new(
            file,
            profiles.iter().map(|(_, profile)| profile),
            arguments.flags.merge,
        );
        for (index, profile) in &profiles {
            let input = inputs.files.file(*index);
            let name = input.path.file_name().unwrap_or_default().to_string_lossy();
            let mut timeline = trace.timeline(profile, &name);
            replayed = input.replay(|record| timeline.add(&record)).map_err(inputs::explain);
            timeline.finish();
            if replayed.is_err() {
                return Err(std::io::ErrorKind::Other.into());
            }
        }
        trace.finish()
    });
    Ok(replayed.and(written)?)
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
    similar_view: View,
}

fn export_table(arguments: &Arguments, table: &Table) -> Result<()> {
    let name = table.name;
    refuse_view(arguments, name, &format!("the table has all {name}"))?;
    let mut inputs = arguments.inputs(false)?;
    let mut rows = Vec::new();
    let rows_of = |path: &Path, LoadedProfile { profile, .. }| {
        let own = (table.rows)(&profile);
        if own.is_empty() {
            say!(
                "warning: {} has no {name}: {}",
                quoted(path),
                table.similar_view.why_empty(&profile)
            );
        }
        own
    };
    inputs.read_profiles(Purpose::CallTables, rows_of, |_, own| rows.extend(own))?;
    if arguments.flags.merge {
        rows = rows::merged(table.columns, &rows);
    }
    Ok(outputs::write_derived(&arguments.output, &inputs.files.paths, |file| {
        let mut file = BufWriter::new(file);
        writeln!(file, "{}", table.columns)?;
        rows.iter().try_for_each(|row| writeln!(file, "{row}"))?;
        file.flush()
    })?)
}
