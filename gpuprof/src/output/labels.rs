//! How each step of a path is written.

use crate::{
    analysis::{Node, library_path},
    recording::{Activity, Frame, FrameKind, Process, Thread},
    text::{self, file_name},
};

pub fn node(node: Node<'_>) -> String {
    match node {
        Node::Gpu(device) => format!("GPU {}: {} (estimated)", device.index, device.name),
        Node::Process(process) => format!("{} (pid {})", program(process), process.pid),
        Node::Thread(process, thread) => {
            format!("{} (tid {})", thread_name(process, thread), thread.tid)
        }
        Node::Frame(inner) => frame(inner),
        Node::Wait(Activity::Unknown) => "[events lost]".into(),
        Node::Wait(activity) => format!("[wait] {}", state(activity)),
        Node::Mark(words) => format!("[{words}]"),
    }
}

pub fn thread_name<'a>(process: &Process, thread: &'a Thread) -> &'a str {
    match thread.python_name.as_str() {
        "" if thread.tid == process.pid && !process.python.is_empty() => "MainThread",
        "" => &thread.name,
        name => name,
    }
}

/// What a thread in this state is doing, or waiting for.
pub fn state(activity: Activity) -> &'static str {
    match activity {
        Activity::Running => "running",
        Activity::WaitingForCpu => "cpu",
        Activity::WaitingForGpu => "gpu",
        Activity::WaitingForGil => "gil",
        Activity::Sleeping => "sleep",
        Activity::WaitingForLock => "lock",
        Activity::WaitingForStream => "pipe or socket",
        Activity::WaitingForDisk => "disk",
        Activity::WaitingForChild => "child process",
        _ => "blocked",
    }
}

pub fn frame(frame: &Frame) -> String {
    let Frame { name, file, line, .. } = frame;
    match frame.kind {
        FrameKind::Python if *line == 0 => format!("{name} ({})", short_path(file)),
        FrameKind::Python => format!("{name} ({}:{line})", short_path(file)),
        FrameKind::Native if file.is_empty() => "[native] code with no file".into(),
        FrameKind::Native if name.is_empty() => format!("[native] {}", file_name(file)),
        FrameKind::Native => format!("[native] {name} ({})", file_name(file)),
        FrameKind::Linux => format!("[linux] {name}"),
        FrameKind::Cuda => format!("[cuda] {name}"),
        FrameKind::Ioctl => format!("[ioctl] {name}"),
        FrameKind::Gap | FrameKind::NativeGap => format!("[{name}]"),
    }
}

/// Makes a label fit to stand in a folded line, where `;` and a final number have meanings.
pub fn foldable(label: &str) -> String {
    let label = text::printable(label.trim()).replace(';', "\\x3b");
    match label.rsplit_once(' ') {
        Some((start, end)) if end.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') => {
            format!("{start}_{end}")
        }
        // Readers take such a line for a comment.
        _ if label.starts_with('#') => format!("\\x23{}", &label[1..]),
        _ => label,
    }
}

/// An installed module's path within its package, and any other file's bare name.
fn short_path(path: &str) -> &str {
    library_path(path).unwrap_or(file_name(path))
}

/// The program and its script or module, without their options.
pub fn program(process: &Process) -> String {
    let mut arguments = process.command.iter().map(String::as_str);
    let program = file_name(arguments.next().unwrap_or("unknown"));
    if !program.starts_with("python") {
        return program.into();
    }
    while let Some(argument) = arguments.next() {
        match argument {
            "-m" => return format!("{program} -m {}", arguments.next().unwrap_or_default()),
            "-c" => {
                // That is how multiprocessing starts its helpers.
                let helper = arguments.next().and_then(|code| {
                    let mut words = code.split_whitespace().skip_while(|&word| word != "from");
                    words.nth(1).filter(|module| module.starts_with("multiprocessing."))
                });
                return format!("{program} {}", helper.unwrap_or("-c"));
            }
            "-W" | "-X" | "--check-hash-based-pycs" => drop(arguments.next()),
            _ if argument.starts_with('-') => {}
            script => return format!("{program} {}", file_name(script)),
        }
    }
    program.into()
}
