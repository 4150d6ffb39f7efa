//! The colour of each category of frame.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::render::Colour;
use crate::output::{
    folded::Folded,
    labels::{self, Category},
};

/// The category whose colour the last frame of `stack` gets. Under a GPU, a host frame stands for
/// that GPU's busy or idle time.
pub fn category(stack: &str, folded: &Folded) -> Category {
    let of_label = |label| Category::of_label(label, |label| folded.is_worker(label));
    let mut frames = stack.split(';');
    let is_under_gpu = frames.next().is_some_and(labels::is_gpu);
    let last = stack.rsplit(';').next().unwrap_or_default();
    match of_label(last) {
        Category::Device | Category::Idle if !is_under_gpu => Category::Other,
        own if !is_under_gpu => own,
        _ if frames.next().map(of_label) == Some(Category::Idle) => Category::Idle,
        _ if last == "[not measured]" => Category::Other,
        own @ (Category::Kernel | Category::Memory) => own,
        _ => Category::Gpu,
    }
}

pub fn legend(category: Category) -> (&'static str, Colour) {
    match category {
        Category::Python => ("Python", [240, 178, 82]),
        Category::Operator => ("operator", [236, 218, 110]),
        Category::Native => ("native", [226, 122, 108]),
        Category::Linux => ("Linux", [190, 150, 130]),
        Category::Cuda => ("CUDA call", [184, 146, 224]),
        Category::Kernel => ("kernel", [222, 160, 214]),
        Category::Memory => ("memory", [120, 200, 196]),
        Category::Failed => ("failed", [240, 96, 96]),
        Category::Wait => ("waiting", [122, 176, 230]),
        Category::Gpu => ("GPU busy", [124, 196, 92]),
        Category::Idle => ("GPU idle", [176, 212, 204]),
        Category::Device | Category::Other => ("process, thread", [204, 204, 204]),
    }
}

/// The category's colour, a little lighter or darker so that neighbours stand apart.
pub fn shade(category: Category, frame: &str) -> Colour {
    let lift = (FxBuildHasher.hash_one(frame) % 29) as i8 - 14;
    legend(category).1.map(|channel| channel.saturating_add_signed(lift))
}
