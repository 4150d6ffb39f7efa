//! Colours, bars and alignment.
//!
//! Only the terminal's own colours are used, since its theme makes those fit its background.

use ratatui::{
    style::{Color, Stylize},
    text::{Line, Span},
};

use crate::{analysis::live::State, text::printable};

pub const ACCENT: Color = Color::Cyan;
pub const GPU: Color = Color::Green;
pub const ALARM: Color = Color::Red;

pub fn colour(state: State) -> Color {
    match state {
        State::Cpu => Color::Yellow,
        State::GpuWait => GPU,
        State::GilWait => Color::Magenta,
        State::OtherWait => Color::Blue,
    }
}

/// All text that comes from the job goes through here.
pub fn text(words: impl AsRef<str>) -> Span<'static> {
    printable(words.as_ref()).into()
}

/// A bar of `width` cells. Each part is a share of all that width.
pub fn bar(parts: &[(f64, Color)], width: usize) -> Vec<Span<'static>> {
    let mut spans = Vec::new();
    let mut sum = 0.0;
    let mut filled = 0;
    for &(share, colour) in parts {
        sum += share;
        let end = ((sum * width as f64).round() as usize).clamp(filled, width);
        spans.push("■".repeat(end - filled).fg(colour));
        filled = end;
    }
    spans.push("·".repeat(width - filled).dim());
    spans
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// One line with `right` at its end, if there is room for both.
pub fn justified(mut left: Line<'static>, right: Line<'static>, width: usize) -> Line<'static> {
    if let Some(gap @ 1..) = width.checked_sub(left.width() + right.width()) {
        left.push_span(" ".repeat(gap));
        left.extend(right.spans);
    }
    left
}
