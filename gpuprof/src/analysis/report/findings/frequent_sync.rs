//! The job keeps synchronising with the GPU, so the CPU and the GPU take turns instead of overlapping.
//!
//! The verdict also depends on which lines count as frequent, so those thresholds are in
//! `idle_breakdown`.

use indexmap::IndexMap;
use serde_derive::Serialize;

use super::rule::{Evidence, Finding, Rule};
use crate::{
    analysis::{
        Profile,
        report::{idle_breakdown::IdleBreakdown, sync_lines::SyncLine},
    },
    frameworks::{Ownership, SyncSource, TENSOR_READS, library_path, python_frames},
    recording::{Frame, Stack},
    text::short_list,
    units::{grouped, seconds, time},
};

/// The idle time that overlap could win back, between the first launch and the last.
const MIN_PERCENT: u64 = 10;
/// The lines that are named, each with its advice.
const MAX_LINES: usize = 3;

/// Its line is the one that synchronises most often.
#[derive(Serialize)]
pub struct FrequentSync {
    /// The synchronisations at that line.
    pub calls: u64,
    /// How long they waited.
    pub wait_seconds: f64,
}

impl Rule for FrequentSync {
    const KIND: &'static str = "frequent-sync";

    fn detect(breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        let stake = breakdown.lost_to_syncs();
        let lines = Vec::from_iter(breakdown.frequent_sync_lines().take(MAX_LINES));
        let Some((first, others)) = lines.split_first() else { return Vec::new() };
        if !breakdown.is_at_least(stake, MIN_PERCENT) {
            return Vec::new();
        }

        let title = format!(
            "{} synchronises with the GPU {} times a second",
            subject(first, breakdown.profile),
            grouped(breakdown.per_second(first.count))
        );
        let calls = format!(
            "{} calls of {} waited {}. After each, the GPU is idle until the next launch.",
            grouped(first.count),
            first.function,
            time(first.time),
        );
        let others = others.iter().map(|line| {
            let text =
                format!("Another {} calls waited {}, at", grouped(line.count), time(line.time));
            Evidence::at(text, line.hotspot.clone())
        });
        let figures = Self { calls: first.count, wait_seconds: seconds(first.time) };
        let finding = Finding::new(figures, title, advice(&lines, breakdown.ownership()))
            .with_stake(stake)
            .estimated_if(breakdown.is_estimated())
            .at(first.hotspot.clone())
            .with_evidence([calls])
            .with_evidence(others);
        vec![finding]
    }
}

/// What synchronises, as exactly as the stacks or the source show it.
fn subject(line: &SyncLine<'_>, profile: &Profile) -> String {
    let mut names = line.counted_stacks().map(|stack| called_function(stack, &profile.ownership));
    let first = names.next().flatten();
    if let Some(name) = first.as_ref().filter(|_| names.all(|name| name == first)) {
        return format!("`{name}`");
    }
    let Some(hotspot) = &line.hotspot else { return "The job".into() };
    // A method that is written in C has no frame. The source shows that the line has it, but not
    // that nothing else there synchronises.
    let source = source_of(&hotspot.line, profile).filter(|_| !line.is_upload());
    match source.and_then(|source| TENSOR_READS.iter().find(|read| source.contains(**read))) {
        Some(read) => format!("A line with `{read}`"),
        None => "This line".into(),
    }
}

fn called_function(stack: &Stack, ownership: &Ownership) -> Option<String> {
    let name = match SyncSource::of(stack, ownership) {
        SyncSource::GradScaler => "GradScaler.step()",
        SyncSource::Explicit => "synchronize()",
        SyncSource::EmptyCache => "empty_cache()",
        SyncSource::Generate => "generate()",
        SyncSource::Library(frame) => return Some(format!("{}()", frame.name)),
        SyncSource::Caller => {
            let called =
                python_frames(stack).take_while(|frame| !ownership.is_own(frame)).last()?;
            let method = called.name.rsplit('.').next()?;
            TENSOR_READS.iter().find(|read| read.trim_matches(['.', '(', ')']) == method)?
        }
    };
    Some(name.into())
}

fn source_of<'a>(frame: &Frame, profile: &'a Profile) -> Option<&'a String> {
    let mut excerpts = profile.sources.iter().filter(|source| *source.file == *frame.file);
    excerpts
        .find_map(|source| source.lines.get(frame.line.checked_sub(source.first_line)? as usize))
}

/// The job keeps synchronising until all of these lines are fixed, so each gets its own advice.
fn advice(lines: &[&SyncLine<'_>], ownership: &Ownership) -> String {
    let mut numbers = IndexMap::<String, Vec<u32>>::new();
    for line in lines {
        let number =
            line.hotspot.as_ref().map(|hotspot| hotspot.line.line).filter(|&number| number > 0);
        numbers.entry(advice_for(line, ownership)).or_default().extend(number);
    }
    let sentences = numbers.iter().map(|(advice, here)| {
        if numbers.len() > 1 && !here.is_empty() {
            format!("At line {}: {advice}", short_list(here))
        } else {
            advice.clone()
        }
    });
    Vec::from_iter(sentences).join(" ")
}

fn advice_for(line: &SyncLine<'_>, ownership: &Ownership) -> String {
    let advice = match line.source(ownership) {
        SyncSource::GradScaler => {
            "GradScaler.step reads back whether a gradient has overflowed. Give the optimizer \
             fused=True, so that it checks on the GPU, or use bfloat16, which needs no GradScaler."
        }
        SyncSource::Explicit => {
            "Remove this synchronize() from the loop. To time a step, record CUDA events and read \
             them later."
        }
        SyncSource::EmptyCache => "Remove empty_cache() from the loop.",
        SyncSource::Generate => {
            "generate() reads back after each token whether all sequences have ended. Generate for \
             more prompts at once, so that each synchronisation covers more work."
        }
        SyncSource::Library(Frame { name, file, .. }) => {
            let file = library_path(file).unwrap_or(file);
            return format!(
                "{name}() in {file} waits for the GPU. Look for an option that makes it do so less \
                 often, such as an interval for logging or for checks of the loss."
            );
        }
        SyncSource::Caller if line.is_upload() => {
            "A plain .to(device) or .cuda() waits until the GPU has caught up. Copy from pinned \
             memory (pin_memory=True in the DataLoader) with non_blocking=True, and make constant \
             tensors once, outside the loop."
        }
        SyncSource::Caller => {
            "Keep results on the GPU and read them back only every N steps: .item(), .cpu(), \
             .tolist(), print(tensor), `if tensor:` and tensor[mask] all synchronise."
        }
    };
    advice.into()
}
