//! Finds out who and what a process on a GPU is, with whatever rights we have.

use std::{collections::BTreeMap, fs, io, time::Duration};

use nix::{
    time::{ClockId, clock_gettime},
    unistd::{Uid, User},
};

use super::{
    command_line::CommandMasker,
    visibility::{container_id, read_visibility},
};
use crate::{
    capture::host::environment::read_variables,
    native::Task,
    problem::{reason, right_to_read},
    proc::{read_stat, read_status},
    recording::ProcessFacts,
    text,
};

pub fn read_facts(pids: impl IntoIterator<Item = u32>) -> BTreeMap<u32, ProcessFacts> {
    // One for all, so that a hung file system is not waited for each time.
    let mut commands = CommandMasker::default();
    pids.into_iter().map(|pid| (pid, facts_of(pid, &mut commands))).collect()
}

fn facts_of(pid: u32, commands: &mut CommandMasker) -> ProcessFacts {
    let Some(task) = Task::living_in(pid).next() else {
        let shortfall = "it has just ended, or /proc hides other users' processes";
        return ProcessFacts { shortfall: Some(shortfall.into()), ..Default::default() };
    };
    let folder = fs::read_link(format!("/proc/{}/cwd", task.tid));
    let variables = read_variables(task.tid, ["JPY_SESSION_NAME"]);
    let shortfall = folder.as_ref().err().or(variables.as_ref().err()).map(explain);
    ProcessFacts {
        user: user_of(pid),
        command: commands.read(task.tid).or_else(|| Some(vec![task.name()?])),
        age_seconds: age_of(pid),
        folder: folder.ok().map(|path| text::from_bytes(path.as_os_str().as_encoded_bytes())),
        container: container_id(task.tid),
        notebook: variables.ok().and_then(|variables| variables.values.into_iter().next()?),
        visibility: read_visibility(task.tid).ok(),
        shortfall,
    }
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::PermissionDenied => format!("permission denied; try: {}", right_to_read()),
        _ => reason(error),
    }
}

fn user_of(pid: u32) -> Option<String> {
    let uid = read_status(pid)?.ruid;
    Some(
        User::from_uid(Uid::from_raw(uid))
            .ok()
            .flatten()
            .map_or_else(|| uid.to_string(), |user| user.name),
    )
}

fn age_of(pid: u32) -> Option<u64> {
    let now = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
    let start = read_stat(pid)?.starttime * 1000 / procfs::ticks_per_second();
    Some(now.saturating_sub(Duration::from_millis(start)).as_secs())
}
