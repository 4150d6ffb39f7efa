//! What a recording would find in one process.

use std::iter::successors;

use crate::{
    capture::{Targets, command_line::read_masked, process::read_stat},
    check::Check,
    cuda,
    native::{Mappings, Modules, Task},
    problem::reason,
    python::{Finder, Search},
    text::file_name,
};

pub fn check_process(pid: u32) -> Vec<Check> {
    let subject = format!("pid {pid}");
    if let Err(problem) = (Targets { pids: vec![pid], ..Default::default() }).check_access() {
        return vec![Check::failed(subject, &problem)];
    }
    let handle = Task::living_in(pid).next().map_or(pid, |task| task.tid);
    let mut mappings = match Mappings::read(handle) {
        Ok(mappings) => mappings,
        Err(error) => {
            return vec![Check::failure(subject, reason(&error), "see whether it still runs")];
        }
    };
    let mut modules = Modules::default();
    mappings.iter_mut().for_each(|mapping| modules.open(handle, mapping));

    let command = read_masked(handle).unwrap_or_default();
    let program = command.first().map_or("it", |program| file_name(program));
    vec![
        Check::fine(subject, format!("{program} can be read")),
        check_interpreter(handle, &mappings),
        check_driver(handle, &mappings),
    ]
}

/// Whether `ancestor` started the process, or started what did.
pub fn descends_from(pid: u32, ancestor: u32) -> bool {
    successors(Some(pid), |&pid| Some(read_stat(pid)?.ppid as u32))
        .skip(1)
        .any(|pid| pid == ancestor)
}

fn check_interpreter(handle: u32, mappings: &Mappings) -> Check {
    const SUBJECT: &str = "its Python";
    match Finder::default().search(handle, mappings) {
        Search::Found(runtime) => Check::fine(SUBJECT, format!("CPython {}", runtime.version.name)),
        Search::Unsupported { why, .. } => Check::warning(
            SUBJECT,
            format!("only native frames: {why}"),
            "run the job on one of those versions",
        ),
        Search::NotFound => Check::warning(
            SUBJECT,
            "no CPython is found in it, so it has only native frames",
            "nothing, if its children run Python: they are recorded too",
        ),
    }
}

fn check_driver(handle: u32, mappings: &Mappings) -> Check {
    const SUBJECT: &str = "its libcuda";
    let Some(mapping) = mappings.iter().find(|mapping| cuda::is_driver(mapping.name())) else {
        return Check::warning(
            SUBJECT,
            "it has not loaded libcuda.so, so it has not used CUDA yet",
            "see whether its framework is built for CUDA, as with `torch.cuda.is_available()`",
        );
    };
    let sites =
        mapping.open(handle).map_err(anyhow::Error::from).and_then(|file| cuda::probe_sites(&file));
    let why = match sites.map(|sites| sites.len()) {
        Ok(0) => "it exports none of the driver's functions".into(),
        Ok(count) => {
            return Check::fine(
                SUBJECT,
                format!("{}, with {count} functions to probe", mapping.path),
            );
        }
        Err(error) => format!("{error:#}"),
    };
    let finding = format!("its CUDA calls would be missing: cannot probe {}: {why}", mapping.path);
    Check::warning(
        SUBJECT,
        finding,
        "run gpuprof as root, and the job on the libcuda of the installed driver",
    )
}
