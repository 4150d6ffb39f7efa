use super::listing::{Listing, role_name};
use crate::{
    analysis::{OccupiedGpu, Ordinal, ProcessOnGpu},
    recording::{Metric, ProcessFacts, Role},
    text::{file_name, printable},
    units::{bytes, rough_time},
};

const UNKNOWN: &str = "unknown";
const HEADINGS: [&str; 7] = ["PID", "USER", "AGE", "MEMORY", "EST. LOAD", "CUDA NAME", "COMMAND"];
const MAX_COMMAND_CHARS: usize = 120;
const SHORT_ID: usize = 12;

pub fn text(listing: &Listing<'_>) -> String {
    let mut blocks = Vec::from_iter(listing.choice.iter().map(|choice| vec![format!("{choice}.")]));
    blocks.extend(listing.gpus.iter().map(|gpu| gpu_lines(listing, gpu)));
    blocks.push(listing.notes().iter().map(|note| format!("Note: {note}.")).collect());
    let block =
        |lines: &Vec<String>| String::from_iter(lines.iter().map(|line| printable(line) + "\n"));
    Vec::from_iter(blocks.iter().filter(|lines| !lines.is_empty()).map(block)).join("\n")
}

fn gpu_lines(listing: &Listing<'_>, gpu: &OccupiedGpu) -> Vec<String> {
    let OccupiedGpu { device, reading, tenants } = gpu;
    let size = |size: Option<u64>| size.map_or(UNKNOWN.into(), bytes);
    let state = match reading.busy_percent {
        _ if device.is_partitioned => "split into MIG instances".into(),
        percent => format!(
            "{}, memory {} of {}",
            percent.map_or("load unknown".into(), |percent| format!("{percent}% busy")),
            size(reading.used_bytes),
            size(device.memory_bytes)
        ),
    };
    let uuid = if device.uuid.is_empty() { String::new() } else { format!(" ({})", device.uuid) };
    let mut lines = vec![format!("GPU {}: {}{uuid}: {state}", device.number(), device.name)];

    if !tenants.is_empty() {
        lines.extend(table(listing, gpu));
    } else if gpu.is_listed() {
        let is_partial = device.gap(Metric::Outsiders).is_some();
        lines.push(format!("  no processes{}", if is_partial { " of this container" } else { "" }));
    }
    if !gpu.is_listed() && !device.is_partitioned {
        lines.push("  which processes use CUDA on it is unknown".into());
    }
    lines
}

fn table(listing: &Listing<'_>, gpu: &OccupiedGpu) -> Vec<String> {
    let mut rows = vec![(HEADINGS.map(String::from), Vec::new())];
    rows.extend(
        gpu.tenants.iter().map(|process| (cells(listing, gpu, process), details(listing, process))),
    );
    let width = |column: usize| {
        rows.iter().map(|(cells, _)| cells[column].chars().count()).max().unwrap_or(0)
    };
    let [a, b, c, d, e, f] = std::array::from_fn(width);
    let lines =
        |([pid, user, age, memory, load, cuda, command], details): &([String; 7], Vec<String>)| {
            let first = format!(
                "  {pid:>a$}  {user:b$}  {age:>c$}  {memory:>d$}  {load:>e$}  {cuda:f$}  {command}"
            );
            Vec::from_iter(
                [first]
                    .into_iter()
                    .chain(details.iter().map(|detail| format!("  {:a$}  {detail}", ""))),
            )
        };
    rows.iter().flat_map(lines).collect()
}

fn cells(listing: &Listing<'_>, gpu: &OccupiedGpu, process: &ProcessOnGpu) -> [String; 7] {
    let info = listing.info_of(process);
    let cuda = match listing.ordinal(gpu, process) {
        Some(Ordinal::Is(number)) => Some(format!("cuda:{number}")),
        _ => (process.role == Role::Graphics).then(|| "-".into()),
    };
    let cells = [
        process.pid.map(|pid| pid.to_string()),
        info.and_then(|info| info.user.clone()),
        info.and_then(|info| info.age_seconds).map(rough_time),
        process.bytes.map(bytes),
        process.busy_percent.map(|percent| format!("{percent}%")),
        cuda,
        info.and_then(|info| info.command.as_deref()).map(command_line),
    ];
    cells.map(|cell| printable(cell.as_deref().unwrap_or(UNKNOWN)))
}

fn details(listing: &Listing<'_>, process: &ProcessOnGpu) -> Vec<String> {
    let mut about =
        Vec::from_iter((process.role != Role::Compute).then(|| role_name(process.role).to_owned()));
    about.extend(
        process
            .host_pid
            .map(|pid| format!("pid {pid} on the host; cannot tell which process that is here")),
    );
    if let Some(ProcessFacts { folder, container, notebook, .. }) = listing.info_of(process) {
        about
            .push(folder.as_ref().map_or("folder unknown".into(), |folder| format!("in {folder}")));
        about.extend(container.as_ref().map(|id| format!("container {id:.SHORT_ID$}")));
        about.extend(notebook.as_ref().map(|name| format!("notebook {name}")));
    }
    let stray = listing.occupancy.strayed_from(process).map(|home| {
        format!("likely a stray context: it holds little here, and works on GPU {}", home.number())
    });
    [about.join(", ")].into_iter().chain(stray).collect()
}

fn command_line(command: &[String]) -> String {
    // The path of a virtual environment would crowd out the script.
    let mut words = Vec::from_iter(command.iter().map(String::as_str));
    if let Some(program) =
        words.first_mut().filter(|program| program.starts_with('/') && !program.contains(' '))
    {
        *program = file_name(program);
    }
    let line = words.join(" ");
    match line.chars().count() > MAX_COMMAND_CHARS {
        true => format!("{line:.MAX_COMMAND_CHARS$}..."),
        false => line,
    }
}
