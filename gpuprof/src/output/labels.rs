//! How each step of a path is written.

use std::borrow::Cow;

use crate::{
    analysis::{Basis, Location, Node, Place, View},
    frameworks::{library_path, multiprocessing_helper},
    recording::{
        Activity, Detail, Device, Direction, Frame, FrameKind, HostMemory, MemoryKind, Process,
        Stack,
    },
    text::{self, file_name},
};

pub fn node(node: Node<'_>) -> String {
    match node {
        Node::Gpu(device, basis) => {
            let basis = match basis {
                Basis::Estimated => "estimated",
                Basis::Measured => "measured",
                Basis::Sums => "kernel sums",
            };
            format!("{} ({basis})", gpu(device))
        }
        Node::Process(process) => format!("{} (pid {})", self::process(process), process.pid),
        Node::Thread(process, thread) => {
            format!("{} (tid {})", thread.shown_name(process), thread.tid)
        }
        Node::Frame(inner) => frame(inner),
        Node::Wait(Activity::Unknown) => "[events lost]".into(),
        Node::Wait(activity) => format!("[wait] {}", state(activity)),
        Node::Copy(detail) => format!("[copy] {}", copy(detail)),
        Node::Holder(None) => "[gpu] unknown".into(),
        Node::Holder(Some(Location { device, is_inferred })) => {
            let mark = if is_inferred { " (inferred)" } else { "" };
            format!("[gpu] {}: {}{mark}", device.number(), device.name)
        }
        Node::Memory(kind) => format!("[memory] {}", kind.map_or("unexplained", memory_kind)),
        Node::Mark(words) => format!("[{words}]"),
    }
}

/// Its program, with its rank and host where it has them.
pub fn process(process: &Process) -> String {
    let rank = process.rank.as_ref().map(|rank| format!(", rank {}", rank.number));
    format!("{}{}{}", program(process), rank.unwrap_or_default(), on_host(&process.host))
}

pub fn gpu(device: &Device) -> String {
    format!("GPU {}: {}{}", device.number(), device.name, on_host(&device.host))
}

fn on_host(host: &str) -> String {
    if host.is_empty() { String::new() } else { format!(", on {host}") }
}

/// A label up to its rank or its host.
fn without_whereabouts(label: &str) -> &str {
    let end = [", rank ", ", on "].iter().filter_map(|mark| label.find(mark)).min();
    &label[..end.unwrap_or(label.len())]
}

/// As `--view` takes it.
pub fn view(view: View) -> String {
    let value = clap::ValueEnum::to_possible_value(&view);
    value.map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// Whether this label is the root of a GPU's tower.
pub fn is_gpu(label: &str) -> bool {
    (label.starts_with("GPU ") || label.starts_with("GPUs: ")) && label.ends_with(')')
}

/// The function, file and line of a label that names a Python frame, ours or another tool's.
pub fn python_parts(label: &str) -> Option<(&str, &str, Option<u32>)> {
    let (function, place) = label.strip_suffix(')')?.split_once(" (")?;
    let numbered = place.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
    let (file, line) = numbered.map_or((place, None), |(file, line)| (file, Some(line)));
    let has_suffix = [".py", ".pyx", ".ipynb", ">"].iter().any(|suffix| file.ends_with(suffix));
    // Installed scripts have no suffix.
    let is_script = line.is_some() && !file_name(file).contains('.');
    (!label.starts_with('[') && (has_suffix || is_script)).then_some((function, file, line))
}

/// A label without what tells like workers, ranks and their GPUs apart. Others stay as they are.
pub fn without_ids(label: &str) -> Cow<'_, str> {
    let before = |marker| {
        let (name, id) = label.strip_suffix(')')?.rsplit_once(marker)?;
        id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'x').then_some(name)
    };
    if let Some(name) = before(" (pid ") {
        let name = without_whereabouts(name);
        // A title such as `VLLM::Worker_TP3` is numbered, but `bzip2` and `stage_2.py` are names.
        if name.contains("::") { without_numbers(name).into() } else { name.into() }
    } else if let Some(name) = before(" (tid ") {
        // `threading` puts the function in brackets, and the kernel's name is often the program's.
        let (own, function) = name.split_at(name.find(" (").unwrap_or(name.len()));
        if own.starts_with("python") {
            name.into()
        } else {
            (without_numbers(own) + function).into()
        }
    } else if is_gpu(label)
        && let Some((_, rest)) = label.split_once(": ")
        && let Some((name, basis)) = rest.rsplit_once(" (")
        && without_whereabouts(name) != name
    {
        format!("GPUs: {} ({basis}", without_whereabouts(name)).into()
    } else {
        label.into()
    }
}

/// Drops each number that ends a word, and what joins it on.
fn without_numbers(name: &str) -> String {
    let words = name.split_inclusive(|each: char| !each.is_alphanumeric());
    let mut kept = String::new();
    for word in words {
        let (word, joint) =
            word.split_at(word.trim_end_matches(|it: char| !it.is_alphanumeric()).len());
        let letters = word.trim_end_matches(|each: char| each.is_ascii_digit());
        if letters.is_empty() && !word.is_empty() {
            kept.truncate(kept.trim_end_matches(['-', '_', ' ', ':', '/', '#', '.']).len());
        }
        kept.extend([letters, joint]);
    }
    if kept.trim().is_empty() { "worker".into() } else { kept }
}

/// A stack's frames as a folded line has them.
pub fn stack(stack: &Stack) -> String {
    let mut frames = Vec::from_iter(stack.frames().map(|it| foldable(&frame(it))));
    frames.reverse();
    frames.join(";")
}

pub fn place(place: Option<Place<'_>>) -> String {
    let Some(place) = place else { return "[no Python stack]".into() };
    let mark = if place.is_inferred { " [inferred]" } else { "" };
    match place.caller {
        Some(caller) => format!("{}, in {}{mark}", frame(caller), frame(place.frame)),
        None => format!("{}{mark}", frame(place.frame)),
    }
}

pub fn kernel(frame: &Frame) -> String {
    match (&*frame.name, file_name(&frame.file)) {
        ("", "") => "(name unknown)".into(),
        ("", library) => format!("(name unknown, from {library})"),
        (name, _) => name.into(),
    }
}

pub fn copy(detail: &Detail) -> String {
    match (detail.direction(), host_memory(detail)) {
        (Direction::Unknown, _) => "direction unknown".into(),
        (way, None) => direction(way).into(),
        (way, Some("unknown")) => format!("{}, pinning unknown", direction(way)),
        (way, Some(host)) => format!("{}, {host}", direction(way)),
    }
}

pub fn direction(direction: Direction) -> &'static str {
    match direction {
        Direction::Unknown => "unknown",
        Direction::HostToDevice => "host to device",
        Direction::DeviceToHost => "device to host",
        Direction::DeviceToDevice => "device to device",
        Direction::HostToHost => "host to host",
    }
}

/// `None` for a copy that leaves the host out.
pub fn host_memory(detail: &Detail) -> Option<&'static str> {
    (detail.direction() != Direction::DeviceToDevice).then_some(match detail.host() {
        HostMemory::Unknown => "unknown",
        HostMemory::Pinned => "pinned",
        HostMemory::Pageable => "pageable",
    })
}

fn memory_kind(kind: MemoryKind) -> &'static str {
    match kind {
        MemoryKind::Plain => "plain",
        MemoryKind::Pitched => "pitched",
        MemoryKind::Managed => "managed",
        MemoryKind::Pooled => "pooled",
        MemoryKind::Virtual => "virtual",
        MemoryKind::Pinned => "pinned",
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
        Activity::WaitingForStream | Activity::WaitingForRequest => "pipe or socket",
        Activity::WaitingForRanks => "other ranks",
        Activity::WaitingForDisk => "disk",
        Activity::WaitingForChild => "child process",
        _ => "blocked",
    }
}

pub fn frame(frame: &Frame) -> String {
    let Frame { name, file, line, .. } = frame;
    match frame.kind {
        FrameKind::Python if *line == 0 => format!("{name} ({})", shown_path(frame)),
        FrameKind::Python => format!("{name} ({}:{line})", shown_path(frame)),
        FrameKind::Native if file.is_empty() => "[native] code with no file".into(),
        FrameKind::Native if name.is_empty() => format!("[native] {}", file_name(file)),
        FrameKind::Native => format!("[native] {name} ({})", file_name(file)),
        FrameKind::Linux => format!("[linux] {name}"),
        FrameKind::Cuda => format!("[cuda] {name}"),
        FrameKind::Ioctl => format!("[ioctl] {name}"),
        FrameKind::Kernel => format!("[kernel] {}", kernel(frame)),
        FrameKind::Inferred => format!("[inferred] {name}"),
        FrameKind::Operator => format!("[op] {name}"),
        FrameKind::Collector => format!("[python] {name}"),
        FrameKind::Object => format!("[object] {name}"),
        FrameKind::Failure => format!("[failed] {name}"),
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

/// As [`short_path`], but a file of the job's project keeps its folders there.
pub fn shown_path(Frame { file, folders, .. }: &Frame) -> &str {
    match file.rmatch_indices('/').nth((*folders).into()) {
        Some((slash, _)) if *folders > 0 => &file[slash + 1..],
        _ => short_path(file),
    }
}

/// An installed module's path within its package, and any other file's bare name.
pub fn short_path(path: &str) -> &str {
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
                let helper = arguments.next().and_then(multiprocessing_helper);
                return format!("{program} {}", helper.unwrap_or("-c"));
            }
            "-W" | "-X" | "--check-hash-based-pycs" => drop(arguments.next()),
            _ if argument.starts_with('-') => {}
            script => return format!("{program} {}", file_name(script)),
        }
    }
    program.into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn like_workers_lose_what_tells_them_apart() {
        for (label, merged) in [
            ("python3.12 stage_2.py (pid 41)", "python3.12 stage_2.py"),
            ("python, rank 3 (pid 41)", "python"),
            ("python, rank 3, on node2 (pid 41)", "python"),
            ("torchrun, on node2 (pid 40)", "torchrun"),
            ("GPU 1: NVIDIA H100, on node2 (measured)", "GPUs: NVIDIA H100 (measured)"),
            ("VLLM::Worker_TP3 (pid 41)", "VLLM::Worker_TP"),
            ("Thread-3 (step2) (tid 7)", "Thread (step2)"),
            ("ThreadPoolExecutor-0_12 (tid 7)", "ThreadPoolExecutor"),
            ("rank 3 (tid 7)", "rank"),
            ("h2d-4-copier (tid 7)", "h2d-copier"),
            ("17 (tid 7)", "worker"),
            ("GPU 1: NVIDIA H100 (measured)", "GPU 1: NVIDIA H100 (measured)"),
            ("layer_2 (a.py:3)", "layer_2 (a.py:3)"),
        ] {
            assert_eq!(super::without_ids(label), merged);
        }
    }
}
