//! The label of each node of a stack, as all outputs write it.

mod category;
mod parse;
#[cfg(test)]
mod tests;

pub use category::Category;
use category::Tag;
pub use parse::{is_gpu, python_parts, without_ids};

use crate::{
    analysis::{GpuTimeSource, Location, Node, Place, View},
    frameworks::{library_path, multiprocessing_helper},
    recording::{
        Activity, Detail, Device, Dimensions, Direction, Frame, FrameKind, HostMemory, MemoryKind,
        Process, Stack,
    },
    text::{self, file_name},
};

pub fn node(node: Node<'_>) -> String {
    match node {
        Node::Gpu(device, basis) => {
            let basis = match basis {
                GpuTimeSource::Estimated => "estimated",
                GpuTimeSource::Measured => "measured",
                GpuTimeSource::Sums => "kernel sums",
            };
            format!("{} ({basis})", gpu(device))
        }
        Node::Process(process) => format!("{} (pid {})", self::process(process), process.pid),
        Node::Thread(process, thread) => {
            format!("{} (tid {})", thread.shown_name(process), thread.tid)
        }
        Node::Frame(inner) => frame(inner),
        Node::Wait(Activity::Unknown) => "[events lost]".into(),
        Node::Wait(activity) => format!("{} {}", Tag::WAIT, state(activity)),
        Node::Copy(detail) => format!("{} {}", Tag::COPY, copy(detail)),
        Node::CudaIndex(ordinal) => format!("{} cuda:{ordinal}", Tag::DEVICE),
        Node::Holder(None) => format!("{} unknown", Tag::DEVICE),
        Node::Holder(Some(Location { device, is_inferred })) => {
            let mark = if is_inferred { " (inferred)" } else { "" };
            format!("{} {}: {}{mark}", Tag::DEVICE, device.number(), device.name)
        }
        Node::Memory(kind) => {
            format!("{} {}", Tag::MEMORY, kind.map_or("unexplained", memory_kind))
        }
        Node::Tensors => format!("{} tensors", Tag::MEMORY),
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

/// As `--view` takes it.
pub fn view(view: View) -> String {
    let value = clap::ValueEnum::to_possible_value(&view);
    value.map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// A stack's frames as a folded line has them.
pub fn stack(stack: &Stack) -> String {
    let mut frames = Vec::from_iter(stack.frames().map(|each| foldable(&frame(each))));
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

/// `None` for a copy that does not involve host memory.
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

/// A launch's grid or block.
pub fn dimensions(Dimensions { x, y, z }: Dimensions) -> String {
    format!("{x}x{y}x{z}")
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
    match (frame.kind, Tag::of_frame(frame.kind)) {
        (FrameKind::Python, _) if *line == 0 => format!("{name} ({})", shown_path(frame)),
        (FrameKind::Python, _) => format!("{name} ({}:{line})", shown_path(frame)),
        (FrameKind::Native, Some(tag)) if file.is_empty() => format!("{tag} code with no file"),
        (FrameKind::Native, Some(tag)) if name.is_empty() => format!("{tag} {}", file_name(file)),
        (FrameKind::Native, Some(tag)) => format!("{tag} {name} ({})", file_name(file)),
        (FrameKind::Kernel, Some(tag)) => format!("{tag} {}", kernel(frame)),
        (_, Some(tag)) => format!("{tag} {name}"),
        (_, None) => format!("[{name}]"),
    }
}

/// Escapes a label for a folded line, where `;` separates frames and a final number is the weight.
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
