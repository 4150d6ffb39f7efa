use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::{
    flamegraph::{needs_recording, write_picture},
    inputs::{self, Accept, Contents, Inputs, Needs},
    outputs, quoted,
    shared::{Matches, Shared},
};
use crate::{
    analysis::View,
    output::{
        diff::{Comparison, Per, Scale, Side},
        folded::Measure,
        labels, svg,
    },
    problem::Problem,
};

const DEFAULT_PICTURE: &str = "diff.svg";

#[derive(clap::Args)]
pub struct Arguments {
    /// A recording, a torch.profiler trace, a folder of them, or a folded file; - is stdin
    before: PathBuf,

    /// Another, made after the change
    after: PathBuf,

    /// What to compare in recordings [default: time]
    #[arg(long)]
    view: Option<View>,

    /// What to divide amounts by [default: second; run for gpu-memory; whole for folded files]
    #[arg(long, value_enum)]
    per: Option<Divisor>,

    /// Divide by the number of steps that each run made, such as 100,240
    #[arg(long, value_name = "BEFORE,AFTER", value_parser = parse_steps, conflicts_with = "per")]
    steps: Option<[u64; 2]>,

    /// Compare whole functions, and not their lines
    #[arg(long)]
    functions: bool,

    /// Where to write the picture; - is stdout, and sends the table to stderr
    #[arg(short, long, value_name = "PATH", default_value = DEFAULT_PICTURE)]
    output: PathBuf,

    #[command(flatten)]
    shared: Shared,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Divisor {
    /// The length of each recording
    Second,
    /// Nothing: totals, for runs that did the same work
    Run,
    /// The total of each, which gives shares
    Whole,
}

fn parse_steps(text: &str) -> Result<[u64; 2], &'static str> {
    let count = |word: &str| word.trim().parse().ok().filter(|&count| count > 0);
    let counts = text.split_once(',').and_then(|(one, other)| Some([count(one)?, count(other)?]));
    counts.ok_or("give two counts, such as 100,240")
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let paths = [arguments.before.clone(), arguments.after.clone()];
    let view = arguments.view.unwrap_or_default();
    let mut matches = Matches::default();
    let mut notes = Vec::new();
    let mut are_traces = Vec::new();
    let mut files = Vec::new();
    let mut read = |path: &PathBuf| -> Result<Side> {
        let needs = Needs { caveats: true, ..Needs::default() };
        let mut inputs = Inputs::find(
            std::slice::from_ref(path),
            &arguments.shared,
            Accept::RecordingsAndFolded,
            needs,
        )?;
        let mut all = Side::default();
        let mut why = String::new();
        let mut is_trace = None;
        inputs.read(
            |_| {},
            |input, contents| (quoted(&input.path), side_of(contents, view, &arguments.shared)),
            |_, (name, own)| {
                all.folded.check_unit(&own.0.folded, &name)?;
                all.absorb(own.0);
                (why, is_trace) = (own.1, own.2);
                Ok(())
            },
        )?;
        if all.folded.is_empty() {
            notes.push(format!("{} has nothing in this view: {why}.", quoted(path)));
        }
        are_traces.extend(is_trace);
        matches.absorb(inputs.matches);
        files.extend(inputs.paths);
        Ok(all)
    };
    let sides = [read(&paths[0])?, read(&paths[1])?];

    // Beside a recording, a folded file is taken to hold the view that is asked for.
    let refused = match are_traces.len() {
        0 => needs_recording(view, &arguments.shared),
        1 => needs_recording(View::default(), &arguments.shared),
        _ => matches.check(&arguments.shared).map(|()| None)?,
    };
    if let Some(flag) = refused {
        let cause = "a folded file holds one view only; the others come from the recording";
        bail!(Problem::new(
            format!("cannot compare with {flag}"),
            cause,
            "name the .gpuprof files"
        ));
    }
    ensure!(
        sides.iter().any(|side| !side.folded.is_empty()),
        Problem::new(
            "there is nothing to compare",
            notes.join(" "),
            "another --view, or new recordings"
        )
    );
    if matches!(are_traces[..], [one, other] if one != other) {
        notes.push(
            "A trace's stacks and times are not a recording's, so even one run would differ."
                .into(),
        );
    }

    let scale = scale(arguments, &sides)?;
    let are_namesakes = paths[0].file_name() == paths[1].file_name();
    let names = paths.each_ref().map(|path| {
        path.file_name().filter(|_| !are_namesakes).unwrap_or(path.as_os_str()).to_string_lossy()
    });
    let view = if are_traces.is_empty() { scale.measure.name().into() } else { labels::view(view) };
    let title = format!("{} to {}: {view}", names[0], names[1]);
    let mut comparison = Comparison::new(sides, scale, arguments.functions);
    comparison.notes.extend(notes);

    let table = comparison.table().join("\n");
    if arguments.output == Path::new("-") {
        say!("{table}");
    } else {
        outputs::write_derived(Path::new("-"), &[], |stdout| writeln!(stdout, "{table}"))?;
    }
    let picture = comparison.draw(&title)?;
    if arguments.output == Path::new(DEFAULT_PICTURE) {
        outputs::spare_foreign_file(&arguments.output, &files, svg::OPEN_AT_ROOT)?;
    }
    write_picture(&arguments.output, &files, picture)
}

/// With why it would be empty, and whether it is a trace, unless it is a folded file.
fn side_of(contents: Contents, view: View, shared: &Shared) -> (Side, String, Option<bool>) {
    match contents {
        Contents::Folded(folded) => {
            (Side::of_folded(folded, shared.own.ownership()), "every weight is zero".into(), None)
        }
        Contents::Profile(reading) => {
            let profile = &reading.profile;
            let why_empty = inputs::why_empty(view, profile).into();
            (Side::of_profile(profile, view), why_empty, Some(profile.trace_note().is_some()))
        }
    }
}

fn scale(arguments: &Arguments, sides: &[Side; 2]) -> Result<Scale> {
    let filled = || sides.iter().map(|side| &side.folded).filter(|folded| !folded.is_empty());
    let measures = Vec::from_iter(filled().map(|folded| folded.measure()));
    let measure = measures[0];
    let last = measures[measures.len() - 1];
    // Memory is a level, which does not grow with the length of a run.
    let is_level = filled().flat_map(|it| it.lines()).all(|it| it.0.contains(";[memory] "));
    let has_lengths = sides.iter().all(|side| side.duration.is_some());
    let per = match (arguments.steps, arguments.per) {
        (Some(steps), _) => Per::Step(steps),
        (_, Some(Divisor::Second)) => Per::Second,
        (_, Some(Divisor::Run)) => Per::Run,
        (_, None) if is_level => Per::Run,
        (_, None) if has_lengths => Per::Second,
        _ => Per::Whole,
    };
    let are_times =
        measures.iter().all(|it| matches!(it, Measure::Microseconds | Measure::Samples));
    let cause = format!("the first is in {}, and the second in {}", measure.name(), last.name());
    let fix = if are_times { "--per whole" } else { "the same view of both" };
    ensure!(
        measure == last || are_times && per == Per::Whole,
        Problem::new("cannot compare them", cause, fix)
    );
    ensure!(
        per != Per::Second || has_lengths,
        Problem::new(
            "cannot compare per second",
            "a folded file does not say how long it ran",
            "--per whole, or the .gpuprof files"
        )
    );
    Ok(Scale { per, measure })
}
