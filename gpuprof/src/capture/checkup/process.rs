//! What a recording would find in one process.

use std::{io, iter::successors};

use crate::{
    capture::{processes::CommandMasker, targets::Targets},
    check::Check,
    cuda,
    native::{Mapping, Mappings, Modules, Task},
    probes::LIBCUDA,
    problem::{reason, through_sudo},
    proc::read_stat,
    python::{InterpreterFinder, Search, is_named_python},
    text::{file_name, short_list},
};

pub fn check_process(pid: u32) -> Vec<Check> {
    let subject = format!("pid {pid}");
    if let Err(problem) = (Targets { pids: vec![pid], ..Default::default() }).check_access() {
        return vec![Check::failed(subject, &problem)];
    }
    let handle = Task::living_in(pid).next().map_or(pid, |task| task.tid);
    let mut mappings = match Mappings::read(handle) {
        Ok(mappings) => mappings,
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            let finding =
                "its memory cannot be read, as when it is stuck on a file system that hangs";
            return vec![Check::failure(subject, finding, fix_for(handle, &error))];
        }
        Err(error) => {
            return vec![Check::failure(subject, reason(&error), "see whether it still runs")];
        }
    };
    let mut unread = Modules::default().open_all(handle, &mut mappings);
    // A file system can open a file, and then fail to read it.
    unread.extend(mappings.iter().filter_map(|mapping| {
        let error = mapping.module.as_ref()?.file.fetch(&mut [0], 0).err()?;
        Some((mapping.clone(), error))
    }));

    let command = CommandMasker::default().read(handle).unwrap_or_default();
    let program = command.first().map_or("it", |program| file_name(program));
    let mut checks = vec![
        Check::fine(subject, format!("{program} can be read")),
        check_interpreter(handle, &mappings, &unread),
        check_driver(handle, &mappings),
    ];
    checks.extend(check_libraries(handle, &unread));
    checks
}

/// Whether `ancestor` started the process, or started what did.
pub fn descends_from(pid: u32, ancestor: u32) -> bool {
    successors(Some(pid), |&pid| Some(read_stat(pid)?.ppid as u32))
        .skip(1)
        .any(|pid| pid == ancestor)
}

fn check_libraries(handle: u32, unread: &[(Mapping, io::Error)]) -> Option<Check> {
    let (_, error) = unread.first()?;
    let paths = short_list(unread.iter().map(|(mapping, _)| &mapping.path));
    let finding = format!("frames in {paths} would lack names or callers: {}", reason(error));
    Some(Check::warning("its libraries", finding, fix_for(handle, error)))
}

/// What to do about a mapped file that cannot be read.
fn fix_for(handle: u32, error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::TimedOut => format!(
            "bring back the server or the FUSE program behind it; `findmnt -N {handle}` lists the job's mounts"
        ),
        _ if !nix::unistd::geteuid().is_root() => through_sudo(),
        io::ErrorKind::PermissionDenied => "let the job's user read it; in a container, gpuprof needs \
            CAP_SETUID, CAP_SETGID and CAP_SYS_ADMIN to act as that user".into(),
        _ => "see whether the job's user can still read it; in a container, give gpuprof CAP_SYS_ADMIN".into(),
    }
}

fn check_interpreter(handle: u32, mappings: &Mappings, unread: &[(Mapping, io::Error)]) -> Check {
    const SUBJECT: &str = "its Python";
    match InterpreterFinder::default().search(handle, mappings) {
        Search::Found(runtime) => Check::fine(SUBJECT, format!("CPython {}", runtime.version.name)),
        Search::Unsupported { why, .. } => Check::warning(
            SUBJECT,
            format!("only native frames: {why}"),
            "run the job on one of those versions",
        ),
        Search::NotFound => match unread.iter().find(|(mapping, _)| is_named_python(mapping)) {
            Some((mapping, error)) => Check::failure(
                SUBJECT,
                format!("no Python frames: cannot read {}: {}", mapping.path, reason(error)),
                fix_for(handle, error),
            ),
            None => Check::warning(
                SUBJECT,
                "no CPython is found in it, so it has only native frames",
                "nothing, if its children run Python: they are recorded too",
            ),
        },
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
    let cannot_probe =
        |why| format!("its CUDA calls would be missing: cannot probe {}: {why}", mapping.path);
    let file = mapping.open(handle).and_then(|file| file.fetch(&mut [0], 0).map(|_| file));
    let sites = match file {
        Ok(file) => LIBCUDA.probe_sites(&file),
        Err(error) => {
            return Check::warning(SUBJECT, cannot_probe(reason(&error)), fix_for(handle, &error));
        }
    };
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
    Check::warning(
        SUBJECT,
        cannot_probe(why),
        "run gpuprof as root, and the job on the libcuda of the installed driver",
    )
}
