//! The differential flame graph. Each stack is as wide as the larger of its two weights, so what
//! has vanished stays in its place.

use std::io;

use super::{paired::PairedStacks, scale::ratio};
use crate::{
    output::svg::{Block, BlockStyle, Colour, Decorations, Layout, OmittedFrames},
    text::printable,
};

const NEW: Colour = [240, 84, 72];
const MORE: Colour = [250, 140, 110];
const SAME: Colour = [228, 228, 228];
const LESS: Colour = [120, 176, 240];
const GONE: Colour = [110, 128, 240];
const WIDTHS: &str =
    "Each stack is as wide as the larger of its two amounts. Colours show the net change.";

pub fn draw(
    paired: &PairedStacks,
    title: &str,
    notes: &[String],
) -> io::Result<(String, Option<OmittedFrames>)> {
    let mut stacks =
        Vec::from_iter(paired.stacks.iter().map(|(stack, weights)| (stack.as_str(), *weights)));
    Layout::sort(&mut stacks);
    let layout = Layout::new(&stacks, |weights| weights[0].max(weights[1]));
    let style = |block: &Block<'_>| {
        let weights =
            [0, 1].map(|side| stacks[block.rows.clone()].iter().map(|row| row.1[side]).sum());
        let [before, after] = weights.map(|weight| paired.scale.amount(weight));
        let is_estimate =
            block.stack.starts_with(&paired.gpu_root) && paired.is_gpu_time_estimated();
        let mark = if is_estimate { ", estimated" } else { "" };
        BlockStyle {
            colour: colour(weights),
            note: format!("{before} to {after}, {}{mark}", ratio(weights)),
        }
    };
    let caption = Vec::from_iter([WIDTHS.into()].into_iter().chain(notes.iter().cloned()));
    let legend = vec![("new", NEW), ("more", MORE), ("same", SAME), ("less", LESS), ("gone", GONE)];
    let decorations = Decorations { title: printable(title), legend, caption: &caption };
    Ok((
        decorations.draw(&layout, &Vec::from_iter(layout.blocks.iter().map(style)))?,
        layout.omission,
    ))
}

fn colour(weights: [f64; 2]) -> Colour {
    match weights {
        [0.0, _] => NEW,
        [_, 0.0] => GONE,
        [before, after] => {
            // Full at four times, or a quarter.
            let depth = ((1.0 - before.min(after) / before.max(after)) / 0.75).min(1.0);
            let full = if after > before { MORE } else { LESS };
            [0, 1, 2].map(|channel| {
                (f64::from(SAME[channel]) * (1.0 - depth) + f64::from(full[channel]) * depth)
                    .round() as u8
            })
        }
    }
}
