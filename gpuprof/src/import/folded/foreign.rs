//! Parses the frames of py-spy, Austin and perf, so that they colour, merge and compare like ours.
//!
//! py-spy's addresses with no name are merged under their library. With Austin's `--full` the time
//! is used, and idle samples count as blocked. Some of perf's collapse scripts write periods for
//! weights, which cannot be told from samples.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FoldedFrame<'a> {
    /// Text in no other tool's notation, to be kept as it is.
    Label(&'a str),
    Process {
        command: &'a str,
        pid: &'a str,
    },
    Thread {
        name: &'a str,
        tid: &'a str,
    },
    Python {
        function: &'a str,
        file: &'a str,
        line: Option<&'a str>,
    },
    /// A function that perf marked as compiled at run time, inlined or waking.
    Symbol(&'a str),
    /// A function of the kernel.
    Linux(&'a str),
    /// Code with no name, in this library.
    Library(&'a str),
    GarbageCollection,
    Unreadable,
    Blocked,
    NoPythonStack,
}

/// `P41;T0:42;/src/train.py:step:31`. `None` if the stack is not Austin's.
pub fn parse_austin(stack: &str) -> Option<Vec<FoldedFrame<'_>>> {
    let mut frames = stack.split(';');
    let pid = frames.next()?.strip_prefix('P').filter(|pid| is_id(pid))?;
    // The interpreter's number comes before the thread's.
    let tid = frames.next()?.strip_prefix('T')?.rsplit(':').next().filter(|tid| is_id(tid))?;
    let name = if tid == pid { "MainThread" } else { "thread" };
    let roots =
        [FoldedFrame::Process { command: "python", pid }, FoldedFrame::Thread { name, tid }];
    let frames = frames.map(|frame| austin_frame(frame).unwrap_or(FoldedFrame::Label(frame)));
    Some(roots.into_iter().chain(frames).collect())
}

fn austin_frame(frame: &str) -> Option<FoldedFrame<'_>> {
    let (rest, line) = frame.rsplit_once(':')?;
    // A function's name may hold `::`, and a path on Windows starts with `C:`.
    let (colon, _) = rest.match_indices(':').find(|&(index, _)| index != 1)?;
    Some(match (&rest[..colon], &rest[colon + 1..]) {
        ("", "GC") => FoldedFrame::GarbageCollection,
        ("", "INVALID") => FoldedFrame::Unreadable,
        ("kernel", function) => FoldedFrame::Linux(function),
        (file, function) => FoldedFrame::Python { function, file, line: Some(line) },
    })
}

/// Any stack but Austin's.
pub fn parse_stack(mut stack: &str) -> Vec<FoldedFrame<'_>> {
    let mut frames = Vec::new();
    while let Some((process, rest)) = py_spy_process(stack) {
        frames.push(process);
        stack = rest;
    }
    let (root, rest) = stack.split_once(';').unwrap_or((stack, ""));
    if let Some(thread) = py_spy_thread(root) {
        frames.push(thread);
        stack = rest;
    } else if let Some(task) = perf_task(root) {
        frames.extend(task);
        stack = rest;
    }
    if !stack.is_empty() {
        frames.extend(stack.split(';').map(inner_frame));
    }
    frames.dedup_by(|inner, outer| matches!(inner, FoldedFrame::Library(_)) && inner == outer);
    frames
}

/// Whether this is the root frame that perf gives a Python process.
pub fn is_interpreter(frame: &str) -> bool {
    let is_version = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    frame.strip_prefix("python").is_some_and(is_version)
}

/// `process 41:"python train.py"`, whose command may hold `;`. Also returns what follows it.
fn py_spy_process(stack: &str) -> Option<(FoldedFrame<'_>, &str)> {
    let (pid, rest) = stack.strip_prefix("process ")?.split_once(":\"")?;
    let (command, rest) = rest.split_once("\";").or_else(|| Some((rest.strip_suffix('"')?, "")))?;
    is_id(pid).then_some((FoldedFrame::Process { command, pid }, rest))
}

/// `thread (42): MainThread`
fn py_spy_thread(frame: &str) -> Option<FoldedFrame<'_>> {
    let (tid, name) = frame.strip_prefix("thread (")?.split_once(')')?;
    let name = name.strip_prefix(": ").unwrap_or("thread");
    is_id(tid).then_some(FoldedFrame::Thread { name, tid })
}

/// `python3-41/42`. perf names only the thread.
fn perf_task(frame: &str) -> Option<[FoldedFrame<'_>; 2]> {
    let (name, ids) = frame.rsplit_once('-')?;
    let (pid, tid) = ids.split_once('/')?;
    let task =
        [FoldedFrame::Process { command: "process", pid }, FoldedFrame::Thread { name, tid }];
    [pid, tid].iter().all(|id| id.parse::<u32>().is_ok()).then_some(task)
}

fn inner_frame(frame: &str) -> FoldedFrame<'_> {
    // stackcollapse marks the kernel's frames, and compiled, inlined and waking ones.
    if let Some(function) = frame.strip_suffix("_[k]") {
        return FoldedFrame::Linux(function);
    }
    let unmarked = ["_[j]", "_[i]", "_[w]"].iter().find_map(|mark| frame.strip_suffix(mark));
    let frame = unmarked.unwrap_or(frame);
    // `python -X perf` gives `py::step:/src/train.py`.
    if let Some((function, file)) = frame.strip_prefix("py::").and_then(|rest| rest.split_once(':'))
    {
        return FoldedFrame::Python { function, file, line: None };
    }
    // py-spy gives an address, which changes with each run, for a function with no name.
    let unnamed =
        frame.strip_prefix("0x").and_then(|rest| rest.strip_suffix(')')?.split_once(" ("));
    match unnamed.filter(|(address, _)| is_id(address)) {
        Some((_, library)) => FoldedFrame::Library(library),
        None => unmarked.map_or(FoldedFrame::Label(frame), FoldedFrame::Symbol),
    }
}

fn is_id(text: &str) -> bool {
    let digits = text.strip_prefix("0x").unwrap_or(text);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}
