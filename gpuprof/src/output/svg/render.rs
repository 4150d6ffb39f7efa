//! Draws a layout with inferno, with our own colours, tooltips, legend and caption.

use std::{fmt::Write, io};

use inferno::flamegraph::{
    self, Options, TextTruncateDirection,
    color::{BackgroundColor, Color, PaletteMap},
};

use super::layout::Layout;
use crate::text;

/// inferno counts in integers, so widths are scaled to about this total.
const SCALED_TOTAL: f64 = 1e12;
const CAPTION_LINE: usize = 18;
/// Scrolls to the bottom, since the top of a tall picture is mostly empty.
pub const OPEN_AT_ROOT: &str = "<script>addEventListener('load', () => scrollTo(0, 1e6))</script>";
/// inferno colours by name, so each block's name ends in this and its index. No label has it.
const MARK: char = '\u{1}';

pub type Colour = [u8; 3];

pub struct BlockStyle {
    pub colour: Colour,
    /// Shown in parentheses in its tooltip, so it must contain none.
    pub note: String,
}

/// The title, legend and caption around the frames.
pub struct Decorations<'a> {
    pub title: String,
    pub legend: Vec<(&'static str, Colour)>,
    pub caption: &'a [String],
}

impl Decorations<'_> {
    /// `styles` has an entry for each block.
    pub fn draw(&self, layout: &Layout<'_>, styles: &[BlockStyle]) -> io::Result<String> {
        let blocks = &layout.blocks;
        let name = |index: usize| match index {
            0 => String::new(),
            _ => format!("{}{MARK}{index}", blocks[index].label()),
        };
        let mut palette = PaletteMap::default();
        let mut own_widths = Vec::from_iter(blocks.iter().map(|block| block.width));
        for (index, (block, BlockStyle { colour: [r, g, b], .. })) in
            blocks.iter().zip(styles).enumerate()
        {
            palette.insert(name(index), Color { r: *r, g: *g, b: *b });
            block.parent.inspect(|&parent| own_widths[parent] -= block.width);
        }
        let line = |(index, width): (usize, f64)| {
            let width = (width / blocks[0].width * SCALED_TOTAL).round();
            let path = std::iter::successors(Some(index), |&index| blocks[index].parent);
            let mut frames =
                Vec::from_iter(path.filter(|&index| index > 0 && width > 0.0).map(name));
            // inferno cannot give the root any self weight, so that goes to a filler frame.
            frames.extend((index == 0).then(|| format!("[too narrow to draw]{MARK}")));
            frames.reverse();
            (width > 0.0).then(|| format!("{} {width}", frames.join(";")))
        };
        palette.insert(format!("[too narrow to draw]{MARK}"), Color { r: 235, g: 235, b: 235 });
        let lines = Vec::from_iter(own_widths.into_iter().enumerate().filter_map(line));

        let mut options = Options::default();
        options.title = self.title.clone();
        // Keeps a row free for the legend.
        options.subtitle = Some(" ".into());
        options.name_type = String::new();
        options.min_width = 0.0;
        options.palette_map = Some(&mut palette);
        options.bgcolors = Some(BackgroundColor::Flat(Color { r: 255, g: 255, b: 255 }));
        options.text_truncate_direction = TextTruncateDirection::Right;
        let mut picture = Vec::new();
        flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut picture)?;

        let mut picture =
            with_notes(&String::from_utf8(picture).map_err(io::Error::other)?, styles);
        let end = picture.rfind("</svg>").unwrap_or(picture.len());
        picture.insert_str(end, &(self.legend() + OPEN_AT_ROOT));
        let omission = layout.omission.map(|omission| omission.to_string());
        let caption = Vec::from_iter(self.caption.iter().cloned().chain(omission));
        Ok(with_caption(&picture, &caption).unwrap_or(picture))
    }

    fn legend(&self) -> String {
        let mut markup = String::new();
        let mut x = 10;
        for (name, [r, g, b]) in &self.legend {
            let _ = write!(
                markup,
                r#"<rect x="{x}" y="37" width="12" height="12" fill="rgb({r},{g},{b})"/><text x="{}" y="47">{name}</text>"#,
                x + 16
            );
            x += 36 + name.len() * 7;
        }
        markup
    }
}

/// Takes the marks out of labels, and puts each block's note in its tooltip.
fn with_notes(picture: &str, styles: &[BlockStyle]) -> String {
    let picture = picture.replacen("<title>all (", &format!("<title>all{MARK}0 ("), 1);
    let mut pieces = picture.split(MARK);
    let mut clean = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (marked, rest) = piece.split_at(piece.find('<').unwrap_or(0));
        if rest.starts_with("</title>") {
            let index = marked.split(' ').next().and_then(|index| index.parse::<usize>().ok());
            let note = index.map_or("left out", |index| &styles[index].note);
            let _ = write!(clean, " ({})", escaped(note));
        }
        clean += rest;
    }
    clean
}

fn escaped(text: &str) -> String {
    quick_xml::escape::partial_escape(text::printable(text)).into_owned()
}

/// The picture, made taller for some lines of text at its foot.
fn with_caption(picture: &str, caption: &[String]) -> Option<String> {
    let (before, rest) = picture.split_at(picture.find("<svg ")?);
    let (tag, body) = rest.split_at(rest.find('>')?);
    let height: usize = tag.split_once(" height=\"")?.1.split_once('"')?.0.parse().ok()?;
    let taller = height + CAPTION_LINE * caption.len();
    let tag = tag.replace(&format!("height=\"{height}\""), &format!("height=\"{taller}\""));
    let tag = tag.replace(&format!(" {height}\""), &format!(" {taller}\""));

    let (body, end) = body.split_at(body.rfind("</svg>")?);
    let mut picture = format!("{before}{tag}{body}");
    for (row, line) in caption.iter().enumerate() {
        let line = escaped(line);
        let _ = write!(
            picture,
            r#"<text x="10" y="{}">{line}</text>"#,
            height + CAPTION_LINE * row + 6
        );
    }
    Some(picture + end)
}
