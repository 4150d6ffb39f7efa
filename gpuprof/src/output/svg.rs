//! The flame graph.

use std::{collections::BTreeSet, fmt::Write, hash::BuildHasher, io};

use inferno::flamegraph::{
    self, Options, TextTruncateDirection,
    color::{BackgroundColor, Color, PaletteMap},
};
use rustc_hash::FxBuildHasher;

use super::folded::Folded;
use crate::{
    analysis::{Unit, View},
    text,
};

/// Narrower frames are left out, in percent of the width.
const NARROWEST_FRAME: f64 = 0.01;
/// inferno counts in integers, so weights with fractions are scaled up to about this total.
const SCALED_TOTAL: f64 = 1e12;
/// The top of a tall picture is mostly empty.
const OPEN_AT_ROOT: &str = "<script>addEventListener('load', () => scrollTo(0, 1e6))</script>";

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Family {
    Python,
    Native,
    Linux,
    Cuda,
    Waiting,
    Gpu,
    Idle,
    Other,
}

impl Family {
    fn of(frame: &str) -> Self {
        let is_id = |id| frame.contains(id) && frame.ends_with(')');
        let python_marks = [".py:", ".py)", ".pyx:", ">:", ">)", " (<", ".ipynb"];
        match frame.split_once(']').map_or("", |(tag, _)| tag) {
            "[native" => Self::Native,
            "[linux" => Self::Linux,
            "[cuda" | "[ioctl" => Self::Cuda,
            "[wait" => Self::Waiting,
            "[idle" => Self::Idle,
            tag if tag.starts_with('[') => Self::Other,
            _ if is_gpu_root(frame) => Self::Gpu,
            _ if is_id(" (pid ") || is_id(" (tid ") => Self::Other,
            _ if python_marks.iter().any(|mark| frame.contains(mark)) => Self::Python,
            _ if names_script_line(frame) => Self::Python,
            _ => Self::Native,
        }
    }

    fn legend(self) -> (&'static str, [u8; 3]) {
        match self {
            Self::Python => ("Python", [240, 178, 82]),
            Self::Native => ("native", [226, 122, 108]),
            Self::Linux => ("Linux", [190, 150, 130]),
            Self::Cuda => ("CUDA call", [184, 146, 224]),
            Self::Waiting => ("waiting", [122, 176, 230]),
            Self::Gpu => ("GPU busy", [124, 196, 92]),
            Self::Idle => ("GPU idle", [176, 212, 204]),
            Self::Other => ("process, thread", [204, 204, 204]),
        }
    }

    /// The family's colour, a little lighter or darker so that neighbours stand apart.
    fn shade(self, frame: &str) -> Color {
        let lift = (FxBuildHasher.hash_one(frame) % 29) as i8 - 14;
        let [r, g, b] = self.legend().1.map(|channel| channel.saturating_add_signed(lift));
        Color { r, g, b }
    }
}

fn is_gpu_root(frame: &str) -> bool {
    frame.starts_with("GPU ") && frame.ends_with(')')
}

/// Whether this is `function (file:line)` with a file that has no suffix, as installed scripts do.
fn names_script_line(frame: &str) -> bool {
    let place =
        frame.strip_suffix(')').and_then(|frame| frame.rsplit_once(" (")?.1.rsplit_once(':'));
    place.is_some_and(|(file, line)| !file.contains('.') && line.parse::<u32>().is_ok())
}

/// What the weights are. A folded file does not say, but gpuprof's own views differ in shape.
pub fn unit_name(folded: &Folded, view: Option<View>) -> &'static str {
    let mut stacks = folded.lines().map(|(stack, _)| stack);
    let is_ours = |stack: &str| {
        let root = stack.split(';').next().unwrap_or_default();
        is_gpu_root(root) || root.contains(" (pid ")
    };
    let is_call = |stack: &str| {
        let leaf = stack.rsplit(';').next().unwrap_or_default();
        leaf.starts_with("[ioctl] ") || leaf.starts_with("[cuda] ") && leaf.contains("Launch")
    };
    match view.map(View::unit) {
        Some(Unit::Nanoseconds) => "µs",
        Some(Unit::Calls) => "calls",
        None if !stacks.clone().all(is_ours) => "samples",
        None if stacks.all(is_call) => "calls",
        None => "µs",
    }
}

/// Draws `folded`, which must not be empty. `view` is what it shows, where that is known.
pub fn draw(folded: &Folded, view: Option<View>, title: &str) -> io::Result<String> {
    let total: f64 = folded.lines().map(|(_, weight)| weight).sum();
    let is_whole = folded.lines().all(|(_, weight)| weight.fract() == 0.0) && total < 1e18;
    let scale = if is_whole { 1.0 } else { SCALED_TOTAL / total };

    let mut palette = PaletteMap::default();
    palette.insert("", Family::Other.shade(""));
    let (mut families, mut lines) = (BTreeSet::new(), Vec::new());
    for (stack, weight) in folded.lines() {
        let mut tower = None;
        let frames = shorten_imports(stack).into_iter().map(|frame| {
            // Under a GPU, a line stands for the GPU's time and not for its own. inferno colours
            // by name, but hides these two suffixes.
            let name = match tower {
                Some(Family::Gpu) => format!("{frame}_[j]"),
                Some(_) => format!("{frame}_[i]"),
                None => frame.to_owned(),
            };
            if is_gpu_root(frame) || frame == "[idle]" {
                tower = Some(Family::of(frame));
            }
            if palette.get(&name).is_none() {
                let family = tower.unwrap_or_else(|| Family::of(frame));
                palette.insert(&name, family.shade(frame));
                families.insert(family);
            }
            name
        });
        lines.push(format!("{} {:.0}", Vec::from_iter(frames).join(";"), weight * scale));
    }

    let unit = unit_name(folded, view);
    let mut options = Options::default();
    options.title = format!("{} (widths in {unit})", text::printable(title));
    // Keeps a row free for the legend.
    options.subtitle = Some(" ".into());
    options.count_name = unit.into();
    options.name_type = String::new();
    options.factor = 1.0 / scale;
    options.min_width = NARROWEST_FRAME;
    options.palette_map = Some(&mut palette);
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 255, g: 255, b: 255 }));
    options.text_truncate_direction = TextTruncateDirection::Right;

    let mut picture = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut picture)?;
    let mut picture = String::from_utf8(picture).map_err(io::Error::other)?;
    let end = picture.rfind("</svg>").unwrap_or(picture.len());
    picture.insert_str(end, &(legend(families) + OPEN_AT_ROOT));
    Ok(picture)
}

/// The frames, with each run of the import machinery cut to its first. It would treble the height.
fn shorten_imports(stack: &str) -> Vec<&str> {
    let mut frames = Vec::from_iter(stack.split(';'));
    let is_machinery = |frame: &str| frame.contains(" (<frozen importlib._bootstrap");
    frames.dedup_by(|inner, outer| is_machinery(inner) && is_machinery(outer));
    frames
}

fn legend(families: BTreeSet<Family>) -> String {
    let mut markup = String::new();
    let mut x = 10;
    for (name, [r, g, b]) in families.into_iter().map(Family::legend) {
        let _ = write!(
            markup,
            r#"<rect x="{x}" y="37" width="12" height="12" fill="rgb({r},{g},{b})"/><text x="{}" y="47">{name}</text>"#,
            x + 16
        );
        x += 36 + name.len() * 7;
    }
    markup
}
