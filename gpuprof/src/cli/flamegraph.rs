use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::{
    inputs::{InputRequirements, Inputs},
    messages::quoted,
    outputs,
    shared::SelectionFlags,
    view_totals::ViewTotals,
};
use crate::{
    analysis::View,
    import::Accept,
    output::{labels, svg},
    problem::Problem,
};

const CAPTION_LINES: usize = 8;
/// The picture always notes the stacks that it shortens. Above this share, that is printed too.
const NOTABLE_OMISSION: f64 = 0.05;

#[derive(clap::Args)]
pub struct Arguments {
    /// Folded files, recordings, torch.profiler traces or folders of them, which are added up; - is stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// What to draw from recordings [default: time]
    #[arg(long)]
    view: Option<View>,

    /// Where to write the picture; - is stdout [default: the first FILE, ending in .svg]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,

    #[command(flatten)]
    flags: SelectionFlags,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let files = &arguments.files;
    let view = arguments.view.unwrap_or_default();
    let needs = InputRequirements { caveats: true, ..InputRequirements::default() };
    let mut inputs = Inputs::find(files, &arguments.flags, Accept::RecordingsAndFolded, needs)?;
    let totals = ViewTotals::read(&mut inputs, view, arguments.flags.merge)?;
    if let Some(flag) = needs_recording(view, &arguments.flags).filter(|_| totals.has_folded_input)
    {
        bail!(Problem::new(
            format!("cannot draw with {flag}"),
            "a folded file holds one view only; the others come from the recording",
            format!("gpuprof flamegraph {} {flag}", quoted(&with_suffix(&files[0], "gpuprof"))),
        ));
    }
    if totals.folded.is_empty() {
        let cause = totals.why_empty.as_deref().unwrap_or("every weight is zero");
        bail!(Problem::new(
            "there is nothing to draw",
            cause,
            "another --view, or a new recording"
        ));
    }

    let names = files.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy());
    let mut title =
        Vec::from_iter(names.take(3)).join(", ") + if files.len() > 3 { ", ..." } else { "" };
    if !totals.has_folded_input {
        title += &format!(": {}", labels::view(view));
    }
    let caption = &totals.caption[..totals.caption.len().min(CAPTION_LINES)];
    let path = arguments.output.clone().unwrap_or_else(|| with_suffix(&files[0], "svg"));
    let picture = svg::draw(&totals.folded, &title, caption)?;
    if arguments.output.is_none() {
        outputs::spare_foreign_file(&path, &inputs.files.paths, svg::OPEN_AT_ROOT)?;
    }
    write_picture(&path, &inputs.files.paths, picture)
}

/// The first flag that a folded file cannot follow.
pub fn needs_recording(view: View, flags: &SelectionFlags) -> Option<String> {
    let other_view = (view != View::default()).then(|| format!("--view {}", labels::view(view)));
    other_view.or(flags.needs_recording().map(String::from))
}

/// Writes a picture made from `inputs`, and says where it is and what it lacks.
pub fn write_picture(
    path: &Path,
    inputs: &[PathBuf],
    (picture, omission): (String, Option<svg::OmittedFrames>),
) -> Result<()> {
    if path.extension().is_some_and(|suffix| suffix == "folded") {
        bail!(Problem::new(
            format!("cannot write {}", quoted(path)),
            "a picture is no folded file",
            "a name that ends in .svg, or `gpuprof export`"
        ));
    }
    outputs::write_derived(path, inputs, |file| file.write_all(picture.as_bytes()))?;
    if let Some(omission) = omission.filter(|omission| omission.share > NOTABLE_OMISSION) {
        say!("Note: {omission}");
    }
    if path != Path::new("-") {
        say!("Wrote {}. Open it in a browser: click a frame to zoom.", quoted(path));
    }
    Ok(())
}

/// The name of a file made from `input`.
fn with_suffix(input: &Path, suffix: &str) -> PathBuf {
    if let Some(name) = input.file_name().filter(|_| input.is_dir()) {
        return Path::new(name).with_added_extension(suffix);
    } else if input == "-" || !input.is_file() {
        return Path::new("out").with_extension(suffix);
    }
    let is_gzip = input.extension().is_some_and(|last| last == "gz");
    let plain = if is_gzip { input.with_extension("") } else { input.into() };
    // TensorBoard's handler writes `x.pt.trace.json`.
    match plain.to_str().and_then(|name| name.strip_suffix(".pt.trace.json")) {
        Some(stem) => format!("{stem}.{suffix}").into(),
        None => plain.with_extension(suffix),
    }
}
