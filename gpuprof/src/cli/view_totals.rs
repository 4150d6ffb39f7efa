//! One view of several files, added up as folded stacks.

use std::path::Path;

use super::{
    inputs::{Contents, Inputs, why_empty},
    messages::quoted,
};
use crate::{
    analysis::{Profile, Purpose, View},
    import::InputFile,
    output::{folded::Folded, memory},
    problem::Problem,
    recording::Origin,
};

#[derive(Default)]
pub struct ViewTotals {
    pub folded: Folded,
    /// Whether any of the files was a folded one, whose view is not known.
    pub has_folded_input: bool,
    /// Why the last recording would have nothing in this view.
    pub why_empty: Option<String>,
    /// What the recordings say of GPU memory.
    pub caption: Vec<String>,
}

impl ViewTotals {
    pub fn read(inputs: &mut Inputs<'_>, view: View, merges: bool) -> Result<Self, Problem> {
        let digest = |path: &Path, contents| {
            let mut own = Self::of_file(path, contents, view);
            if merges {
                own.folded.merge_workers();
            }
            (quoted(path), own)
        };
        let mut all = Self::default();
        inputs.read(Purpose::Views, digest, |_, (name, own)| {
            all.folded.check_unit(&own.folded, &name)?;
            all.folded.absorb(own.folded);
            all.has_folded_input |= own.has_folded_input;
            all.why_empty = own.why_empty.or(all.why_empty.take());
            all.caption.extend(own.caption);
            Ok(())
        })?;
        if !all.has_folded_input {
            inputs.check_flags()?;
        }
        Ok(all)
    }

    fn of_file(path: &Path, contents: Contents, view: View) -> Self {
        match contents {
            Contents::Folded(folded) => {
                let caption = caption_from_recording(path, &folded).unwrap_or_default();
                Self { folded, has_folded_input: true, why_empty: None, caption }
            }
            Contents::Profile(loaded) => {
                let profile = &loaded.profile;
                let mut folded = Folded::default();
                folded.add_view(profile, view);
                let why_empty = Some(why_empty(view, profile).into());
                Self { folded, has_folded_input: false, why_empty, caption: caption(profile) }
            }
        }
    }
}

fn caption(profile: &Profile) -> Vec<String> {
    if profile.origin() == Origin::Trace { Vec::new() } else { memory::caption(profile) }
}

/// A folded file holds no memory figures. The recording beside it does, if it is of the same run.
fn caption_from_recording(path: &Path, folded: &Folded) -> Option<Vec<String>> {
    let recording = path.with_extension("gpuprof");
    if !recording.is_file() || !folded.lines().any(|(stack, _)| stack.starts_with("GPU ")) {
        return None;
    }
    let profile = InputFile::new(&recording).load(Profile::default()).ok()?.profile;
    let mut of_recording = Folded::default();
    of_recording.add_view(&profile, View::Time);
    of_recording.has_roots_of(folded).then(|| caption(&profile))
}
