//! What `record` prints while it runs, and when it ends.

use std::cmp::Reverse;

use super::labels;
use crate::{
    analysis::{self, Gpu, Line, Profile},
    recording::{Activity, LossCause, MILLISECOND, Process, SECOND, Topic},
    text::printable,
};

const HOT_LINES: usize = 6;
const WAITING_LINES: usize = 3;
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
    let (threads, cuda) = (
        counted(threads as u64, "thread", "threads"),
        if process.has_driver { ", CUDA" } else { "" },
    );
    printable(&format!(
        "pid {}: {} ({python}, {threads}{cuda})",
        process.pid,
        labels::program(process)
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

pub fn summary(profile: &Profile) -> String {
    let mut text = vec![format!(
        "Recorded {} of {}: {}.",
        time(profile.duration()),
        processes(profile.names.pid_count()),
        counts(profile)
    )];
    let ioctls = profile.total(Activity::Ioctl);
    if ioctls.count > 0 {
        let calls = counted(ioctls.count, "NVIDIA ioctl", "NVIDIA ioctls");
        text.push(format!("{calls} took {}.", time(ioctls.duration)));
    }
    text.push(String::new());
    text.extend(line_tables(profile));
    text.extend(profile.gpus().flat_map(gpu_lines));
    text.extend(profile.why_no_gpu().map(|why| format!("No GPU data: {why}.")));
    text.extend(caveats(profile, true));
    if profile.losses.is_empty() {
        text.push("Lost: nothing.".into());
    }
    Vec::from_iter(text.iter().map(|line| printable(line))).join("\n")
}

/// What is missing from a recording, a line for each cause.
pub fn caveats(profile: &Profile, of_native_too: bool) -> Vec<String> {
    let notes = profile.notes.iter().filter(|note| note.topic() != Topic::NoDevices);
    let is_native = |cause| matches!(cause, LossCause::NativeNotCopied | LossCause::NativeCutShort);
    let losses = profile.losses.iter().filter(|(cause, _)| of_native_too || !is_native(**cause));
    let losses = losses.map(|(&cause, &count)| loss(cause, count));
    let notes = notes.map(|note| format!("Note: {}.", printable(&note.text)));
    let is_much =
        profile.unsampled > (profile.total(Activity::Running).duration / 20).max(50 * MILLISECOND);
    let unsampled = is_much.then(|| {
        let time = time(profile.unsampled);
        format!("Note: {time} of CPU time was in threads too brief to sample, whose lines therefore rank too low; raise -r.")
    });
    notes.chain(unsampled).chain(losses).collect()
}

fn line_tables(profile: &Profile) -> Vec<String> {
    let mut text = Vec::new();
    let mut lines = analysis::by_line(profile);
    let cell =
        |value: u64, show: fn(u64) -> String| if value == 0 { "-".into() } else { show(value) };

    let heat = |line: &Line| line.cpu + line.gpu_wait;
    lines.sort_by_key(|line| Reverse(heat(line)));
    if lines.first().is_some_and(|line| heat(line) > 0) {
        text.push(format!("{:>9} {:>9} {:>9}  hottest lines", "CPU", "GPU wait", "launches"));
        for line in lines.iter().take(HOT_LINES).filter(|line| heat(line) > 0) {
            let (cpu, wait) = (cell(line.cpu, time), cell(line.gpu_wait, time));
            let (launches, label) = (cell(line.launches, grouped), line_label(line));
            text.push(format!("{cpu:>9} {wait:>9} {launches:>9}  {label}"));
        }
        text.push(String::new());
    }

    let mut wait_table = |heading: &str, title: &str, wait: fn(&Line) -> u64| {
        lines.sort_by_key(|line| Reverse(wait(line)));
        let long =
            lines.iter().take(WAITING_LINES).filter(|line| wait(line) > profile.duration() / 20);
        let rows: Vec<_> =
            long.map(|line| format!("{:>9}  {}", time(wait(line)), line_label(line))).collect();
        if !rows.is_empty() {
            text.extend(
                [format!("{heading:>9}  {title}")].into_iter().chain(rows).chain([String::new()]),
            );
        }
    };
    wait_table("blocked", "longest waits", |line| line.blocked);
    wait_table("GIL wait", "longest waits for the GIL", |line| line.gil_wait);

    let processes = &profile.names.processes;
    if !processes.is_empty() && processes.values().all(|process| process.python.is_empty()) {
        text.push("No Python frames: no process of the job was found running CPython.".into());
    }
    text
}

fn line_label(line: &Line) -> String {
    match line.caller {
        Some(caller) => format!("{}, in {}", labels::frame(caller), labels::frame(line.frame)),
        None => labels::frame(line.frame),
    }
}

fn gpu_lines(gpu: &Gpu) -> [String; 2] {
    let observed = gpu.observed();
    let percent = |time: u64| format!("{:.0}%", time as f64 * 100.0 / observed as f64);
    let mut load = "load unknown".to_owned();
    if observed > 0 {
        let (busy, job, others) = (gpu.busy(), gpu.busy_for_job(), gpu.busy_for_others());
        load = format!("{} busy; estimated: this job {}", percent(busy), percent(job));
        for (owner, time) in [("other processes", others), ("owner unknown", busy - job - others)] {
            if time > 0 {
                load += &format!(", {owner} {}", percent(time));
            }
        }
    }

    let known = |value: Option<u64>| value.map_or("unknown".into(), bytes);
    let job_bytes = gpu.peak_job_bytes.values().copied().reduce(u64::saturating_add);
    let power = gpu.peak_milliwatts.map_or("unknown".into(), |power| format!("{} W", power / 1000));
    [
        format!("GPU {}: {}: {load}.", gpu.device.index, gpu.device.name),
        format!(
            "  Peak memory {} of {} (this job {}), peak power {power}.",
            known(gpu.peak_used_bytes),
            known(gpu.device.memory_bytes),
            known(job_bytes)
        ),
    ]
}

fn loss(cause: LossCause, count: u64) -> String {
    let what = match cause {
        LossCause::RingFull => "events came faster than gpuprof could read; give it a free CPU",
        LossCause::TooManyProcesses => {
            "processes were not followed, as there were too many at once"
        }
        LossCause::StackLost => "stacks could not be sent, and show as [stack lost]",
        LossCause::StackTruncated => "stacks were deeper than 512 frames, and start at [truncated]",
        LossCause::StackUnreadable => "stacks were caught changing, and start at [unreadable]",
        LossCause::CodeGone => "stacks hold code that was freed unread, shown as [unknown code]",
        LossCause::UnknownFunction => "CUDA calls came from a mapping that gpuprof had not seen",
        LossCause::NativeNotCopied => {
            "native stacks could not be copied, and show as [native frames missing]"
        }
        LossCause::NativeCutShort => {
            "native stacks could not be unwound to their start, and show [native frames missing]"
        }
        LossCause::StackChanging => {
            "stacks changed while being read; their inner frames were dropped for [changing]"
        }
        LossCause::Other => "events, for a reason that a newer gpuprof can name",
    };
    format!("Lost: {} {what}.", grouped(count))
}

fn counts(profile: &Profile) -> String {
    let samples = counted(profile.total(Activity::Running).count, "sample", "samples");
    if profile.lacks_ebpf() {
        return samples;
    }
    format!("{samples}, {}", counted(profile.total(Activity::Launch).count, "launch", "launches"))
}

fn processes(count: usize) -> String {
    counted(count as u64, "process", "processes")
}

pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", grouped(count), if count == 1 { one } else { many })
}

fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

pub fn time(nanoseconds: u64) -> String {
    match nanoseconds {
        ..MILLISECOND => format!("{} µs", nanoseconds.div_ceil(1000)),
        MILLISECOND..SECOND => format!("{} ms", nanoseconds / MILLISECOND),
        _ => format!("{:.2} s", nanoseconds as f64 / SECOND as f64),
    }
}

fn bytes(bytes: u64) -> String {
    match bytes >> 20 {
        mebibytes @ ..1024 => format!("{mebibytes} MiB"),
        mebibytes => format!("{:.1} GiB", mebibytes as f64 / 1024.0),
    }
}
