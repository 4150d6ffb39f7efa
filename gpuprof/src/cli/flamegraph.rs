use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::ValueEnum;

use super::{
    inputs::{Accept, Inputs},
    outputs, quoted,
};
use crate::{analysis::View, output::svg, problem::Problem};

#[derive(clap::Args)]
pub struct Arguments {
    /// Folded files or recordings, which are added up; - is stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// What to draw from recordings [default: time]
    #[arg(long)]
    view: Option<View>,

    /// Show native and kernel frames among Python's, from recordings
    #[arg(long)]
    native: bool,

    /// Where to write the picture; - is stdout [default: the first FILE, ending in .svg]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (files, view) = (&arguments.files, arguments.view.unwrap_or_default());
    let inputs = Inputs::read(files, view, arguments.native, Accept::RecordingsAndFolded)?;
    let view_name = view.to_possible_value().map(|value| value.get_name().to_owned());
    let view_name = view_name.unwrap_or_default();
    if inputs.folded_files > 0 && (view != View::default() || arguments.native) {
        let (recording, native) =
            (with_suffix(&files[0], "gpuprof"), if arguments.native { " --native" } else { "" });
        bail!(Problem::new(
            format!("cannot draw --view {view_name}{native}"),
            "a folded file holds one view only; the others come from the recording",
            format!("gpuprof flamegraph {} --view {view_name}{native}", quoted(&recording)),
        ));
    }
    if inputs.folded.is_empty() {
        let cause = inputs.why_empty.as_deref().unwrap_or("every weight is zero");
        bail!(Problem::new(
            "there is nothing to draw",
            cause,
            "another --view, or a new recording"
        ));
    }

    let names = files.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy());
    let mut title =
        Vec::from_iter(names.take(3)).join(", ") + if files.len() > 3 { ", ..." } else { "" };
    let known_view = (inputs.folded_files == 0).then_some(view);
    if known_view.is_some() {
        title += &format!(": {view_name}");
    }
    let picture = svg::draw(&inputs.folded, known_view, &title)?;

    let path = arguments.output.clone().unwrap_or_else(|| with_suffix(&files[0], "svg"));
    if path.extension().is_some_and(|suffix| suffix == "folded") {
        bail!(Problem::new(
            format!("cannot write {}", quoted(&path)),
            "a picture is no folded file",
            "a name that ends in .svg, or `gpuprof export`"
        ));
    }
    outputs::write_derived(&path, files, |file| file.write_all(picture.as_bytes()))?;
    if path != Path::new("-") {
        say!("Wrote {}. Open it in a browser: click a frame to zoom.", quoted(&path));
    }
    Ok(())
}

/// The name of a file made from `input`.
fn with_suffix(input: &Path, suffix: &str) -> PathBuf {
    match input.extension() {
        _ if input == "-" || !input.is_file() => Path::new("out").with_extension(suffix),
        Some(last) if last == "gz" => input.with_extension("").with_extension(suffix),
        _ => input.with_extension(suffix),
    }
}
