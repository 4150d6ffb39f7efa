use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::{
    flamegraph::{needs_recording, write_picture},
    inputs::{self, Contents, InputRequirements, Inputs},
    messages::quoted,
    outputs,
    shared::SelectionFlags,
};
use crate::{
    analysis::{Purpose, View},
    import::{Accept, Inventory},
    output::{
        diff::{Comparison, Normalization, Scale, Side, common_steps},
        folded::Measure,
        labels, svg,
    },
    problem::Problem,
    recording::Origin,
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

    /// What to divide amounts by [default: their steps, if both have steps of one kind, or else
    /// second; run for gpu-memory and tensors; whole for folded files]
    #[arg(long, value_enum)]
    per: Option<Divisor>,

    /// Divide by these numbers of steps, such as 100,240, and not by those that are found
    #[arg(long, value_name = "BEFORE,AFTER", value_parser = parse_steps, conflicts_with = "per")]
    steps: Option<[u64; 2]>,

    /// Compare whole functions, and not their lines
    #[arg(long)]
    functions: bool,

    /// Where to write the picture; - is stdout, and sends the table to stderr
    #[arg(short, long, value_name = "PATH", default_value = DEFAULT_PICTURE)]
    output: PathBuf,

    #[command(flatten)]
    flags: SelectionFlags,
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

/// One side of the comparison, with what is known of its files.
#[derive(Default)]
struct Operand {
    side: Side,
    /// That of its last file. `None` for a folded one.
    origin: Option<Origin>,
    /// Why that file would have nothing in the view.
    why_empty: String,
}

impl Operand {
    fn read(inputs: &mut Inputs<'_>, view: View, flags: &SelectionFlags) -> Result<Self, Problem> {
        let digest = |path: &Path, contents| (quoted(path), Self::of_file(contents, view, flags));
        let mut all = Self::default();
        inputs.read(Purpose::Views, digest, |_, (name, own)| {
            all.side.folded.check_unit(&own.side.folded, &name)?;
            all.side.absorb(own.side);
            all.origin = own.origin;
            all.why_empty = own.why_empty;
            Ok(())
        })?;
        Ok(all)
    }

    fn of_file(contents: Contents, view: View, flags: &SelectionFlags) -> Self {
        match contents {
            Contents::Folded(folded) => Self {
                side: Side::of_folded(folded, flags.own.ownership()),
                origin: None,
                why_empty: "every weight is zero".into(),
            },
            Contents::Profile(loaded) => Self {
                side: Side::of_profile(&loaded.profile, view),
                origin: Some(loaded.profile.origin()),
                why_empty: inputs::why_empty(view, &loaded.profile).into(),
            },
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let flags = &arguments.flags;
    let paths = [&arguments.before, &arguments.after];
    let view = arguments.view.unwrap_or_default();
    let mut inventory = Inventory::default();
    let mut notes = Vec::new();
    let mut origins = Vec::new();
    let mut files = Vec::new();
    let mut read = |path: &PathBuf| -> Result<Side> {
        let needs = InputRequirements { caveats: true, ..InputRequirements::default() };
        let named = std::slice::from_ref(path);
        let mut inputs = Inputs::find(named, flags, Accept::RecordingsAndFolded, needs)?;
        let Operand { side, origin, why_empty } = Operand::read(&mut inputs, view, flags)?;
        if side.folded.is_empty() {
            notes.push(format!("{} has nothing in this view: {why_empty}.", quoted(path)));
        }
        origins.extend(origin);
        inventory.merge(inputs.files.inventory);
        files.extend(inputs.files.paths);
        Ok(side)
    };
    let sides = [read(paths[0])?, read(paths[1])?];

    // Beside a recording, a folded file is taken to hold the view that is asked for.
    let refused = match origins.len() {
        0 => needs_recording(view, flags),
        1 => needs_recording(View::default(), flags),
        _ => flags.check(&inventory).map(|()| None)?,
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
    if matches!(origins[..], [one, other] if (one == Origin::Trace) != (other == Origin::Trace)) {
        notes.push(
            "A trace's stacks and times are not a recording's, so even one run would differ."
                .into(),
        );
    }

    let mut caveats = Vec::new();
    let scale = scale(arguments, &sides, &mut caveats)?;
    let have_same_name = paths[0].file_name() == paths[1].file_name();
    let names = paths.map(|path| {
        path.file_name().filter(|_| !have_same_name).unwrap_or(path.as_os_str()).to_string_lossy()
    });
    let view = if origins.is_empty() { scale.measure.name().into() } else { labels::view(view) };
    let title = format!("{} to {}: {view}", names[0], names[1]);
    let mut comparison = Comparison::new(sides, scale, caveats, arguments.functions);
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

fn scale(arguments: &Arguments, sides: &[Side; 2], caveats: &mut Vec<String>) -> Result<Scale> {
    let filled = || sides.iter().map(|side| &side.folded).filter(|folded| !folded.is_empty());
    let measures = Vec::from_iter(filled().map(|folded| folded.measure()));
    let measure = measures[0];
    let last = measures[measures.len() - 1];
    // Memory is a level, which does not grow with the length of a run.
    let is_level =
        filled().flat_map(|folded| folded.lines()).all(|(stack, _)| stack.contains(";[memory] "));
    let has_lengths = sides.iter().all(|side| side.duration.is_some());
    let per = match (arguments.steps, arguments.per) {
        (Some(steps), _) => Normalization::Step(steps, None),
        (_, Some(Divisor::Second)) => Normalization::Second,
        (_, Some(Divisor::Run)) => Normalization::Run,
        (_, None) if is_level => Normalization::Run,
        (_, None) if let Some((steps, source)) = common_steps(sides, caveats) => {
            Normalization::Step(steps, Some(source))
        }
        (_, None) if has_lengths => Normalization::Second,
        _ => Normalization::Whole,
    };
    let are_times =
        measures.iter().all(|measure| matches!(measure, Measure::Microseconds | Measure::Samples));
    let cause = format!("the first is in {}, and the second in {}", measure.name(), last.name());
    let fix = if are_times { "--per whole" } else { "the same view of both" };
    ensure!(
        measure == last || are_times && per == Normalization::Whole,
        Problem::new("cannot compare them", cause, fix)
    );
    ensure!(
        per != Normalization::Second || has_lengths,
        Problem::new(
            "cannot compare per second",
            "a folded file does not say how long it ran",
            "--per whole, or the .gpuprof files"
        )
    );
    Ok(Scale { per, measure })
}
