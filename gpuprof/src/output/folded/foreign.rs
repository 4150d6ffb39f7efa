//! Rewrites the frames of py-spy, Austin and perf as gpuprof's, so that they colour, merge and
//! compare alike.

use std::borrow::Cow;

use crate::{
    output::labels::{self, short_path},
    recording::Process,
};

type Frames<'a> = Vec<Cow<'a, str>>;

/// `P41;T0:42;/src/train.py:step:31`. `None` if the stack is not Austin's.
pub fn from_austin(stack: &str) -> Option<Frames<'_>> {
    let mut frames = stack.split(';');
    let pid = frames.next()?.strip_prefix('P').filter(|pid| is_id(pid))?;
    // The interpreter's number comes before the thread's.
    let tid = frames.next()?.strip_prefix('T')?.rsplit(':').next().filter(|tid| is_id(tid))?;
    let thread = if tid == pid { "MainThread" } else { "thread" };
    let owners = [format!("python (pid {pid})").into(), format!("{thread} (tid {tid})").into()];
    let frames = frames.map(|frame| austin_frame(frame).map_or(frame.into(), Cow::Owned));
    Some(owners.into_iter().chain(frames).collect())
}

fn austin_frame(frame: &str) -> Option<String> {
    let (rest, line) = frame.rsplit_once(':')?;
    // A function's name may hold `::`, and a path on Windows starts with `C:`.
    let (colon, _) = rest.match_indices(':').find(|&(index, _)| index != 1)?;
    Some(match (&rest[..colon], &rest[colon + 1..]) {
        ("", "GC") => "[python] garbage collection".into(),
        ("", "INVALID") => "[unreadable]".into(),
        ("kernel", function) => format!("[linux] {function}"),
        (file, function) => format!("{function} ({}:{line})", short_path(file)),
    })
}

/// Also says whether any frame was py-spy's or perf's.
pub fn from_others(mut stack: &str) -> (Frames<'_>, bool) {
    // py-spy writes a sample with no frames as a bare weight.
    if stack.is_empty() {
        return (vec!["[no Python stack]".into()], false);
    }
    let mut frames = Frames::new();
    while let Some((process, rest)) = spy_process(stack) {
        frames.push(process.into());
        stack = rest;
    }
    let (root, rest) = stack.split_once(';').unwrap_or((stack, ""));
    if let Some(owners) = spy_thread(root).map(|thread| vec![thread]).or_else(|| perf_task(root)) {
        frames.extend(owners.into_iter().map(Cow::Owned));
        stack = rest;
    }
    for frame in stack.split(';').filter(|_| !stack.is_empty()) {
        frames.push(inner_frame(frame).map_or(frame.into(), Cow::Owned));
    }
    frames.dedup_by(|inner, outer| {
        matches!(inner, Cow::Owned(label) if label.starts_with("[native] ")) && inner == outer
    });
    let is_foreign = frames.iter().any(|frame| matches!(frame, Cow::Owned(_)));
    (frames, is_foreign)
}

/// Whether this is the root that perf gives a Python process.
pub fn is_interpreter(frame: &str) -> bool {
    let is_version = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    frame.strip_prefix("python").is_some_and(is_version)
}

/// `process 41:"python train.py"`, whose command may hold `;`. Returns what follows it too.
fn spy_process(stack: &str) -> Option<(String, &str)> {
    let (pid, rest) = stack.strip_prefix("process ")?.split_once(":\"").filter(|it| is_id(it.0))?;
    let (command, rest) = rest.split_once("\";").or_else(|| Some((rest.strip_suffix('"')?, "")))?;
    let command = command.split_whitespace().map(String::from).collect();
    let program = labels::program(&Process { command, ..Process::default() });
    Some((format!("{program} (pid {pid})"), rest))
}

/// `thread (42): MainThread`
fn spy_thread(frame: &str) -> Option<String> {
    let (tid, name) = frame.strip_prefix("thread (")?.split_once(')').filter(|it| is_id(it.0))?;
    Some(format!("{} (tid {tid})", name.strip_prefix(": ").unwrap_or("thread")))
}

/// `python3-41/42`. perf names only the thread.
fn perf_task(frame: &str) -> Option<Vec<String>> {
    let (name, ids) = frame.rsplit_once('-')?;
    let (pid, tid) = ids.split_once('/')?;
    let pid = pid.parse::<u32>().ok()?;
    let tid = tid.parse::<u32>().ok()?;
    Some(vec![format!("process (pid {pid})"), format!("{name} (tid {tid})")])
}

fn inner_frame(frame: &str) -> Option<String> {
    // stackcollapse marks the kernel's frames, and compiled, inlined and waking ones.
    if let Some(function) = frame.strip_suffix("_[k]") {
        return Some(format!("[linux] {function}"));
    }
    let unmarked = ["_[j]", "_[i]", "_[w]"].iter().find_map(|mark| frame.strip_suffix(mark));
    let frame = unmarked.unwrap_or(frame);
    // `python -X perf` gives `py::step:/src/train.py`.
    if let Some((function, file)) = frame.strip_prefix("py::").and_then(|it| it.split_once(':')) {
        return Some(format!("{function} ({})", short_path(file)));
    }
    // py-spy gives an address, which changes with each run, for a function with no name.
    let nameless = frame.strip_prefix("0x").and_then(|it| it.strip_suffix(')')?.split_once(" ("));
    match nameless.filter(|(address, _)| is_id(address)) {
        Some((_, library)) => Some(format!("[native] {library}")),
        None => unmarked.map(String::from),
    }
}

fn is_id(text: &str) -> bool {
    let digits = text.strip_prefix("0x").unwrap_or(text);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}
