//! Compares two profiles. It works on folded stacks, so each may be of any kind.

mod align;
mod files;
mod matching;
mod paired;
mod picture;
mod scale;
mod side;
mod steps;
mod table;

use std::io;

use paired::PairedStacks;
pub use scale::{Normalization, Scale};
pub use side::Side;
pub use steps::common_steps;

use super::svg::OmittedFrames;
use crate::text::printable;

pub struct Comparison {
    paired: PairedStacks,
    /// How the sides were scaled and matched, and any caveats.
    pub notes: Vec<String>,
}

impl Comparison {
    /// `caveats` are about the scale.
    pub fn new(sides: [Side; 2], scale: Scale, caveats: Vec<String>, ignores_lines: bool) -> Self {
        let mut notes = [vec![scale.explain(&sides)], caveats].concat();
        let paired = PairedStacks::new(sides, scale, ignores_lines, &mut notes);
        Self { paired, notes }
    }

    /// The largest changes, and then the notes.
    pub fn table(&self) -> Vec<String> {
        let mut text = table::render(&self.paired);
        text.extend(self.notes.iter().map(|note| printable(note)));
        text
    }

    /// The differential flame graph, and what was too narrow for it.
    pub fn draw(&self, title: &str) -> io::Result<(String, Option<OmittedFrames>)> {
        picture::draw(&self.paired, title, &self.notes)
    }
}
