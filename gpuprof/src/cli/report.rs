use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{
    inputs::{self, InputRequirements, Inputs},
    outputs, page,
    shared::SelectionFlags,
};
use crate::{
    analysis::{Purpose, ReportInput},
    import::{Accept, LoadedProfile},
    output::{
        json::inert_json,
        page::{Options, Page},
        report::{self, Files, Length, RecordingSummary},
    },
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Recordings, torch.profiler traces, or folders of them; - is stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Print it as JSON
    #[arg(long, conflicts_with = "html")]
    json: bool,

    /// Write it as one page that works offline, with a timeline, flame graphs and source
    #[arg(long, value_name = "PATH", num_args = 0..=1, default_missing_value = page::DEFAULT_NAME)]
    html: Option<PathBuf>,

    /// Leave the source out of the page
    #[arg(long, requires = "html")]
    no_source: bool,

    #[command(flatten)]
    flags: SelectionFlags,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { files, html, flags, .. } = arguments;
    let needs = InputRequirements { common_clock: html.is_some(), ..InputRequirements::default() };
    let mut inputs = Inputs::find(files, flags, Accept::Recordings, needs)?;
    let keeps_profiles = inputs.files.count() <= if html.is_some() { page::MAX_DRAWN } else { 1 };
    let purpose = match html {
        _ if !keeps_profiles => Purpose::ReportOnly,
        Some(_) => Purpose::ReportPage,
        None => Purpose::Report,
    };
    let digest = |path: &Path, LoadedProfile { profile, damage, .. }| {
        let mut about = RecordingSummary::new(&profile, path.to_string_lossy().into());
        about.damage = damage;
        (ReportInput::new(&profile), about, keeps_profiles.then_some(profile))
    };
    let mut all = ReportInput::default();
    let mut read = Vec::new();
    let mut indices = Vec::new();
    let mut profiles = Vec::new();
    inputs.read_profiles(purpose, digest, |index, (digest, about, profile)| {
        all.absorb(digest);
        read.push(about);
        indices.push(index);
        profiles.extend(profile);
    })?;

    let report = all.into_report();
    let files = Files { read, left_out: inputs.left_out() };
    let text = match html {
        Some(path) => {
            let drawn = page::files_to_draw(&report, indices.len());
            if !keeps_profiles {
                let reread = |&file: &usize| inputs.files.reread(indices[file], Purpose::Timelines);
                profiles =
                    drawn.iter().map(reread).collect::<Result<_, _>>().map_err(inputs::explain)?;
            }
            let options = Options { has_source: !arguments.no_source, merges: flags.merge };
            let page = Page::new(&profiles, &drawn, &report::document(&report, &files), options)?;
            return page::write(path, &inputs.files.paths, &page, options, indices.len());
        }
        None if arguments.json => inert_json(&report::document(&report, &files)),
        None => report::text(&report, &files, profiles.first(), Length::Whole) + "\n",
    };
    Ok(outputs::write_derived("-".as_ref(), &inputs.files.paths, |out| {
        out.write_all(text.as_bytes())
    })?)
}
