//! One view of some files, added up.

use super::{Contents, Input, Inputs, folded};
use crate::{
    analysis::{Profile, View},
    cli::quoted,
    output::{folded::Folded, memory},
    problem::Problem,
};

#[derive(Default)]
pub struct Stacks {
    pub folded: Folded,
    /// How many of the files were folded ones, whose view is not known.
    pub folded_files: usize,
    /// Why the last recording would have nothing in this view.
    pub why_empty: Option<String>,
    /// What the recordings say of GPU memory.
    pub caption: Vec<String>,
}

impl Inputs<'_> {
    pub fn add_up(&mut self, view: View) -> Result<Stacks, Problem> {
        let mut all = Stacks::default();
        let merges = self.shared.merge;
        let digest = |input: &Input, contents| {
            let mut own = Stacks::of(input, contents, view);
            if merges {
                own.folded.merge_workers();
            }
            (quoted(&input.path), own)
        };
        self.read(
            |_| {},
            digest,
            |_, (name, own)| {
                all.folded.check_unit(&own.folded, &name)?;
                all.folded.absorb(own.folded);
                all.folded_files += own.folded_files;
                all.why_empty = own.why_empty.or(all.why_empty.take());
                all.caption.extend(own.caption);
                Ok(())
            },
        )?;
        if all.folded_files == 0 {
            self.matches.check(self.shared)?;
        }
        Ok(all)
    }
}

impl Stacks {
    fn of(input: &Input, contents: Contents, view: View) -> Self {
        let mut own = Self::default();
        match contents {
            Contents::Folded(folded) => {
                own.caption = folded::caption_beside(&input.path, &folded).unwrap_or_default();
                (own.folded, own.folded_files) = (folded, 1);
            }
            Contents::Profile(reading) => {
                let profile = &reading.profile;
                own.folded.add_view(profile, view);
                own.why_empty = Some(why_empty(view, profile).into());
                if profile.trace_note().is_none() {
                    own.caption = memory::caption(profile);
                }
            }
        }
        own
    }
}

/// A file that is cut short says nothing of what the job did not do.
pub fn why_empty(view: View, profile: &Profile) -> &str {
    match profile.last_checkpoint.is_last || profile.trace_note().is_some() {
        true => view.why_empty(profile),
        false => "the recording is cut short, and the part that is whole has none of this",
    }
}
