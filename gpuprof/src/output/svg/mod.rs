//! The flame graph.

mod colours;
mod layout;
mod render;

use std::{borrow::Cow, collections::BTreeSet, io};

pub use layout::{Block, Layout, OmittedFrames};
pub use render::{BlockStyle, Colour, Decorations, OPEN_AT_ROOT};

use super::{folded::Folded, labels::Category};
use crate::{frameworks::has_import_machinery, text, units};

/// Draws `folded`, which must not be empty. Also returns what it had to leave out.
pub fn draw(
    folded: &Folded,
    title: &str,
    caption: &[String],
) -> io::Result<(String, Option<OmittedFrames>)> {
    let stacks = folded.lines().map(|(stack, weight)| (shorten_imports(stack), weight));
    let mut stacks = Vec::from_iter(stacks);
    Layout::sort(&mut stacks);
    let layout = Layout::new(&stacks, |&weight| weight);

    let unit = folded.measure().name();
    let total = layout.blocks[0].width;
    let mut categories = BTreeSet::new();
    let style = |block: &Block<'_>| {
        let amount = match block.width {
            width if width < 100.0 && (width - width.round()).abs() > 0.001 => {
                format!("{width:.3}")
            }
            width => units::grouped(width.round() as u64),
        };
        if block.is_root() {
            return BlockStyle {
                colour: colours::shade(Category::Other, ""),
                note: format!("{amount} {unit}, 100%"),
            };
        }
        let category = colours::category(block.stack, folded);
        categories.insert(category);
        let note = format!("{amount} {unit}, {:.2}%", 100.0 * block.width / total);
        BlockStyle { colour: colours::shade(category, block.label()), note }
    };
    let styles = Vec::from_iter(layout.blocks.iter().map(style));
    let decorations = Decorations {
        title: format!("{} (widths in {unit})", text::printable(title)),
        legend: categories.into_iter().map(colours::legend).collect(),
        caption,
    };
    Ok((decorations.draw(&layout, &styles)?, layout.omission))
}

/// Cuts each run of `importlib` frames to its first, since they would treble the graph's height.
pub fn shorten_imports(stack: &str) -> Cow<'_, str> {
    if !has_import_machinery(stack) {
        return stack.into();
    }
    let mut frames = Vec::from_iter(stack.split(';'));
    frames.dedup_by(|inner, outer| has_import_machinery(inner) && has_import_machinery(outer));
    frames.join(";").into()
}
