//! Which tensors pile up while a process's memory grows, and whether an autograd graph keeps them.

use super::hotspot::Hotspot;
use crate::{
    analysis::{DeviceTensors, Levels, Period, StackTensors},
    frameworks::{
        Ownership,
        model::is_plumbing,
        modules::calls_module,
        python_frames,
        steps::{is_layer, is_usual_last_layer},
    },
    recording::{Frame, Stack},
};

/// A stack that has under one part in so many of the growth does not decide the line.
const MINOR_SHARE: u64 = 20;
/// A model seldom returns the outputs of more layers than this.
const MAX_RESULTS: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keeper {
    /// Tensors like them are saved for the backward pass elsewhere, and the model would not return them.
    Graph,
    /// They are the outputs of several layers, which the model may have returned.
    PerhapsGraph,
    Unknown,
    /// They all come from one stack, outside any module.
    NoGraph,
}

pub struct KeptTensors {
    pub hotspot: Option<Hotspot>,
    /// The line that made the most of them, where that lies below the hotspot.
    pub largest: Option<Hotspot>,
    pub keeper: Keeper,
}

/// `None` unless stacks account for most of the growth in `span`.
pub fn find(tensors: &DeviceTensors, span: Period, ownership: &Ownership) -> Option<KeptTensors> {
    let groups = tensors.groups().map(|(group, _)| (group, floor_rise(&group.kept, span)));
    let growing = Vec::from_iter(groups.filter(|&(_, rise)| rise > 0));
    let total = growing.iter().map(|&(_, rise)| rise).fold(0, u64::saturating_add);
    if total <= floor_rise(&tensors.allocated, span) / 2 {
        return None;
    }
    let keeper = keeper(tensors, &growing, ownership);
    let largest =
        Hotspot::among(growing.iter().map(|(group, rise)| (&group.stack, *rise)), ownership);
    if !matches!(keeper, Keeper::Graph | Keeper::PerhapsGraph) {
        return Some(KeptTensors { hotspot: largest, largest: None, keeper });
    }
    // The fault is in the line that calls the model, not in the layer with the largest output.
    let major = growing.iter().filter(|&&(_, rise)| rise >= total / MINOR_SHARE);
    let callers = major.map(|(group, _)| model_caller(&group.stack));
    let caller = callers.reduce(|one, other| one.common_with(&other));
    let hotspot = caller.and_then(|caller| Hotspot::of(&caller, ownership));
    let hotspot = hotspot.filter(|hotspot| hotspot.line.line != 0).or(largest.clone());
    let is_other = |largest: &Hotspot| hotspot.as_ref().is_some_and(|own| own.line != largest.line);
    Some(KeptTensors { largest: largest.filter(is_other), hotspot, keeper })
}

/// By how much the lowest level rose from the second quarter to the last, if it rose at each.
///
/// What is made once, as the span begins, has no part in that.
fn floor_rise(levels: &Levels, span: Period) -> u64 {
    let [_, second, third, last] = levels.floors(span).map(Option::unwrap_or_default);
    if second < third && third < last { last - second } else { 0 }
}

fn keeper(
    tensors: &DeviceTensors,
    growing: &[(&StackTensors, u64)],
    ownership: &Ownership,
) -> Keeper {
    let stacks = || growing.iter().map(|(group, _)| &group.stack);
    let is_saved_elsewhere = |stack: &Stack| {
        let inside = inside_model(stack);
        let mut others = tensors.groups().filter(|(group, _)| group.is_freed_by_backward);
        !inside.is_empty() && others.any(|(group, _)| inside_model(&group.stack) == inside)
    };
    let is_from_layer = |stack: &&Stack| python_frames(stack).next().is_some_and(is_layer);
    // PyTorch's own containers return only their last layer's output.
    let is_no_result = |stack: &&Stack| {
        let inside = inside_model(stack);
        inside.iter().all(|frame| is_plumbing(frame, ownership) && !is_usual_last_layer(frame))
    };
    let saved = Vec::from_iter(stacks().filter(|stack| is_saved_elsewhere(stack)));
    if let [(only, _)] = growing {
        // A graph may keep one activation for a result that was moved to the host.
        if inside_model(&only.stack).is_empty() { Keeper::NoGraph } else { Keeper::Unknown }
    } else if saved.len() > MAX_RESULTS || saved.iter().any(is_no_result) {
        Keeper::Graph
    } else if !saved.is_empty() || stacks().filter(is_from_layer).count() > 1 {
        Keeper::PerhapsGraph
    } else {
        Keeper::Unknown
    }
}

/// Its Python frames, innermost first, up to the outermost call of a module.
fn inside_model(stack: &Stack) -> Vec<&Frame> {
    let mut frames = Vec::from_iter(python_frames(stack));
    frames.truncate(frames.iter().rposition(|frame| calls_module(frame)).unwrap_or(0));
    frames
}

/// The part of it that is outside all calls of modules.
fn model_caller(stack: &Stack) -> Stack {
    let steps = std::iter::successors(stack.split(), |(_, caller)| caller.split());
    let outermost = steps.filter(|(frame, _)| calls_module(frame)).last();
    outermost.map_or(stack, |(_, caller)| caller).to_plain_line().clone()
}
