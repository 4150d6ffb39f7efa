//! What `record` prints while it runs, and the sentences on any recording's extent and gaps.

use std::collections::BTreeSet;

use super::{labels, operations};
use crate::{
    analysis::Profile,
    recording::{Activity, Checkpoint, Cost, LossCause, MILLISECOND, Origin, Process, SECOND},
    text::printable,
    units::{self, counted, grouped, time},
};

const LISTED_PROCESSES: usize = 10;

/// The progress line.
pub fn progress(profile: &Profile) -> String {
    let running = profile.names.processes.values().filter(|process| process.end.is_none()).count();
    let percents: Vec<_> = profile.gpus().filter_map(|gpu| gpu.latest_percent).collect();
    let gpu = match percents.iter().sum::<u32>().checked_div(percents.len() as u32) {
        Some(percent) => format!("GPU {percent}%"),
        None => "GPU -".into(),
    };
    format!("{} s, {}, {}, {gpu}", profile.duration() / SECOND, processes(running), counts(profile))
}

/// A line that says what a process is.
pub fn process_line(process: &Process, threads: usize) -> String {
    let python = match process.python.as_str() {
        "" => "no Python".into(),
        version => format!("Python {version}"),
    };
    let threads = counted(threads as u64, "thread", "threads");
    let cuda = if process.has_driver { ", CUDA" } else { "" };
    printable(&format!(
        "pid {}: {} ({python}, {threads}{cuda})",
        process.pid,
        labels::process(process)
    ))
}

/// The processes that a recording starts with, each with its number of threads.
pub fn attached(attached: &[(Process, usize)]) -> String {
    let mut text = format!("Attached to {}:", processes(attached.len()));
    for (process, threads) in attached.iter().take(LISTED_PROCESSES) {
        text += &format!("\n  {}", process_line(process, *threads));
    }
    if let Some(more @ 1..) = attached.len().checked_sub(LISTED_PROCESSES) {
        text += &format!("\n  and {more} more");
    }
    text
}

/// How much was recorded.
pub fn extent(profile: &Profile) -> Vec<String> {
    let period = profile.common_period();
    let selection = &profile.selection;
    let whose = processes(process_count(profile));
    let part = match selection.from.or(selection.to).is_some() || profile.period().start > 0 {
        true => format!(" (from {} to {})", time(period.start), time(period.end)),
        false => String::new(),
    };
    let verb = if profile.origin() == Origin::Trace { "Traced" } else { "Recorded" };
    let mut text =
        vec![format!("{verb} {}{part} of {whose}: {}.", time(period.length()), counts(profile))];
    let ioctls = profile.total(Activity::Ioctl);
    if ioctls.count > 0 {
        let calls = counted(ioctls.count, "NVIDIA ioctl", "NVIDIA ioctls");
        text.push(format!("{calls} took {}.", time(ioctls.duration)));
    }
    text
}

pub fn process_count(profile: &Profile) -> usize {
    let chosen =
        profile.names.processes.values().filter(|process| profile.is_process_selected(process.key));
    BTreeSet::from_iter(chosen.map(|process| process.pid)).len()
}

/// What is missing from a recording, a line for each cause.
pub fn caveats(profile: &Profile, includes_native: bool) -> Vec<String> {
    let notes = profile.provenance.caveats();
    let is_native = |cause| matches!(cause, LossCause::NativeNotCopied | LossCause::NativeCutShort);
    let losses = profile.losses.iter().filter(|(cause, _)| includes_native || !is_native(**cause));
    let losses = losses.map(|(&cause, &count)| loss(cause, count));
    let notes = notes.map(|note| format!("Note: {}.", printable(note)));
    let is_much = profile.unsampled()
        > (profile.total(Activity::Running).duration / 20).max(50 * MILLISECOND);
    let unsampled = is_much.then(|| {
        let time = time(profile.unsampled());
        format!("Note: {time} of CPU time was in threads too brief to sample, so their lines rank too low; raise -r.")
    });
    let cost = profile.last_checkpoint.cost.as_ref();
    notes
        .chain(operations::caveats(profile))
        .chain(unsampled)
        .chain(cost.and_then(thinning))
        .chain(cost.and_then(costly_tensors).map(|note| format!("Note: {note}")))
        .chain(losses)
        .collect()
}

/// What the recording cost the job, and the machine.
pub fn cost(profile: &Profile) -> Option<String> {
    let Checkpoint { time, agent_cpu, agent_peak_bytes, cost, .. } = profile.last_checkpoint;
    let cost = cost.filter(|_| time > 0)?;
    let budget =
        cost.budget.map_or("no budget".into(), |share| format!("budget {}", fine_percent(share)));
    Some(format!(
        "Cost: ~{} of the most affected thread's time (estimated; {budget}). gpuprof itself used {} of CPU and {}.",
        fine_percent(cost.thread_share),
        units::time(agent_cpu),
        units::bytes(agent_peak_bytes)
    ))
}

fn fine_percent(share: f32) -> String {
    format!("{}%", ((share * 1000.0).round() / 10.0).max(0.1))
}

fn thinning(cost: &Cost) -> Option<String> {
    let parts = [
        (cost.skipped_calls, "", "calls were counted without their stacks"),
        (
            cost.unprobed_launches,
            "about ",
            "launches were not probed, and are extrapolated, except in short-lived threads",
        ),
        (cost.skipped_switches, "about ", "context switches were skipped"),
    ];
    let parts = parts.iter().filter(|part| part.0 > 0);
    let parts = Vec::from_iter(
        parts.map(|(count, about, what)| format!("{about}{} {what}", grouped(*count))),
    );
    (!parts.is_empty()).then(|| {
        format!(
            "Thinned: {}. Their figures by line and by kernel are estimates (~); record with --budget off for exact ones.",
            parts.join("; ")
        )
    })
}

pub fn costly_tensors(cost: &Cost) -> Option<String> {
    (cost.tensor_share > cost.budget?).then(|| {
        format!(
            "following every tensor took ~{} of a CPU from the job, on top of the budget. That slows a job whose GPU waits for it; --no-tensors leaves them out.",
            fine_percent(cost.tensor_share)
        )
    })
}

fn loss(cause: LossCause, count: u64) -> String {
    const EVENTS: (&str, &str) = ("event", "events");
    const STACKS: (&str, &str) = ("stack", "stacks");
    const NATIVE: (&str, &str) = ("native stack", "native stacks");
    const CALLS: (&str, &str) = ("CUDA call", "CUDA calls");
    let ((one, many), what) = match cause {
        LossCause::RingFull => (EVENTS, "came faster than gpuprof could read; give it a free CPU"),
        LossCause::TooManyProcesses => {
            (("process was", "processes were"), "not followed, as there were too many at once")
        }
        LossCause::StackLost => (STACKS, "could not be sent, shown as [stack lost]"),
        LossCause::StackTruncated => (STACKS, "went deeper than 512 frames, cut at [truncated]"),
        LossCause::StackUnreadable => {
            (STACKS, "could not be walked while changing, cut at [unreadable]")
        }
        LossCause::CodeGone => {
            (STACKS, "had code that was freed before it could be read, shown as [unknown code]")
        }
        LossCause::UnknownFunction => (CALLS, "came from a mapping that gpuprof had not seen"),
        LossCause::NativeNotCopied => {
            (NATIVE, "could not be copied, shown as [native frames missing]")
        }
        LossCause::NativeCutShort => {
            (NATIVE, "could not be unwound to the start, shown by [native frames missing]")
        }
        LossCause::StackChanging => {
            (STACKS, "changed while being read; the inner frames were dropped for [changing]")
        }
        LossCause::ArgumentsUnread => {
            (CALLS, "had arguments that could not be read, so bytes or names are missing")
        }
        LossCause::Bookkeeping => (
            ("of them", "of them"),
            "described memory, contexts or names, so traced memory may be wrong and some kernels unnamed",
        ),
        LossCause::OperationsDropped => (
            ("CUPTI record", "CUPTI records"),
            "came faster than gpuprof could read; that time shows as [not measured]",
        ),
        LossCause::OperationsUntimed => {
            (("GPU operation", "GPU operations"), "got no times from CUPTI, or had not ended")
        }
        LossCause::LaunchesUnmeasured => {
            (("launch", "launches"), "got no record from CUPTI, so that GPU time is missing")
        }
        LossCause::Other => (EVENTS, "for a reason that a newer gpuprof can name"),
    };
    format!("Lost: {} {what}.", counted(count, one, many))
}

fn counts(profile: &Profile) -> String {
    let samples = counted(profile.total(Activity::Running).count, "sample", "samples");
    let launches = counted(profile.total(Activity::Launch).count, "launch", "launches");
    match profile.origin() {
        Origin::Trace => launches,
        Origin::Polled => samples,
        Origin::Ebpf => format!("{samples}, {launches}"),
    }
}

fn processes(count: usize) -> String {
    counted(count as u64, "process", "processes")
}
