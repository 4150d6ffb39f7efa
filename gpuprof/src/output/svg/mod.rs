//! The flame graph.

mod canvas;
mod colours;
mod outline;

use std::{borrow::Cow, collections::BTreeSet, io};

pub use canvas::{Colour, Look, OPEN_AT_ROOT, Sheet};
pub use outline::{Block, Omission, Outline};

use super::{folded::Folded, labels::Category};
use crate::{text, units};

/// Draws `folded`, which must not be empty. Also returns what it had to leave out.
pub fn draw(
    folded: &Folded,
    title: &str,
    caption: &[String],
) -> io::Result<(String, Option<Omission>)> {
    let stacks = folded.lines().map(|(stack, weight)| (shorten_imports(stack), weight));
    let mut stacks = Vec::from_iter(stacks);
    Outline::sort(&mut stacks);
    let outline = Outline::new(&stacks, |&weight| weight);

    let unit = folded.measure().name();
    let total = outline.blocks[0].width;
    let mut categories = BTreeSet::new();
    let look = |block: &Block<'_>| {
        let amount = match block.width {
            width if width < 100.0 && (width - width.round()).abs() > 0.001 => {
                format!("{width:.3}")
            }
            width => units::grouped(width.round() as u64),
        };
        if block.is_root() {
            return Look {
                colour: colours::shade(Category::Other, ""),
                note: format!("{amount} {unit}, 100%"),
            };
        }
        let category = colours::category(block.stack, folded);
        categories.insert(category);
        let note = format!("{amount} {unit}, {:.2}%", 100.0 * block.width / total);
        Look { colour: colours::shade(category, block.label()), note }
    };
    let looks = Vec::from_iter(outline.blocks.iter().map(look));
    let sheet = Sheet {
        title: format!("{} (widths in {unit})", text::printable(title)),
        legend: categories.into_iter().map(colours::legend).collect(),
        caption,
    };
    Ok((sheet.draw(&outline, &looks)?, outline.omission))
}

/// The stack, with each run of the import machinery cut to its first. It would treble the height.
pub fn shorten_imports(stack: &str) -> Cow<'_, str> {
    let is_machinery = |frame: &str| frame.contains(" (<frozen importlib._bootstrap");
    if !is_machinery(stack) {
        return stack.into();
    }
    let mut frames = Vec::from_iter(stack.split(';'));
    frames.dedup_by(|inner, outer| is_machinery(inner) && is_machinery(outer));
    frames.join(";").into()
}
