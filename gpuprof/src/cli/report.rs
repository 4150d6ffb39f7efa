use std::path::PathBuf;

use anyhow::Result;

use super::{
    inputs::{Accept, Input, Inputs, Needs, Reading},
    outputs, page,
    shared::Shared,
};
use crate::{
    analysis::{Digest, Profile},
    output::{
        json::inert_json,
        page::{Options, Page},
        report::{self, About, Files, Length},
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
    shared: Shared,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { files, html, shared, .. } = arguments;
    let needs = Needs { common_clock: html.is_some(), ..Needs::default() };
    let mut inputs = Inputs::find(files, shared, Accept::Recordings, needs)?;
    let keeps_profiles = inputs.files.len() <= if html.is_some() { page::MOST_DRAWN } else { 1 };
    let prepare = |profile: &mut Profile| {
        (profile.keeps_symptoms, profile.keeps_slices) = (true, html.is_some() && keeps_profiles);
        profile.is_only_for_report = !keeps_profiles;
    };
    let digest = |input: &Input, Reading { profile, damage, .. }| {
        let mut about = About::new(&profile, input.path.to_string_lossy().into());
        about.damage = damage;
        (Digest::new(&profile), about, keeps_profiles.then_some(profile))
    };
    let mut all = Digest::default();
    let mut read = Vec::new();
    let mut indices = Vec::new();
    let mut profiles = Vec::new();
    inputs.read_profiles(prepare, digest, |index, (digest, about, profile)| {
        all.absorb(digest);
        read.push(about);
        indices.push(index);
        profiles.extend(profile);
    })?;

    let report = all.into_report();
    let files = Files { read, left_out: inputs.left_out.clone() };
    let text = match html {
        Some(path) => {
            let drawn = page::files_to_draw(&report, indices.len());
            if !keeps_profiles {
                let again =
                    |&file: &usize| inputs.read_again(indices[file], |it| it.keeps_slices = true);
                profiles = drawn.iter().map(again).collect::<Result<_, _>>()?;
            }
            let options = Options { has_source: !arguments.no_source, merges: shared.merge };
            let page = Page::new(&profiles, &drawn, &report::document(&report, &files), options)?;
            return page::write(path, &inputs.paths, &page, options, indices.len());
        }
        None if arguments.json => inert_json(&report::document(&report, &files)),
        None => report::text(&report, &files, profiles.first(), Length::Whole) + "\n",
    };
    Ok(outputs::write_derived("-".as_ref(), &inputs.paths, |out| out.write_all(text.as_bytes()))?)
}
