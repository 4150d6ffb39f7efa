//! Where all threads are now, for people and as JSON.

use serde_json::{Value, json};

use super::{labels, summary};
use crate::{
    analysis::{Group, Profile},
    recording::{Activity, Frame, FrameKind, Process},
    text::printable,
    units,
};

const LISTED_THREADS: usize = 8;

pub fn text(profile: &Profile, groups: &[Group<'_>]) -> String {
    let mut lines = Vec::new();
    for process in profile.names.processes.values() {
        let threads = profile.names.threads.values().filter(|thread| thread.process == process.key);
        lines.push(summary::process_line(process, threads.count()));
    }
    for group in groups {
        let count = units::counted(group.threads.len() as u64, "thread", "threads");
        let state = match group.activity {
            Activity::Running | Activity::Blocked => labels::state(group.activity).into(),
            wait => format!("waiting ({})", labels::state(wait)),
        };
        lines.extend([String::new(), format!("{count}, {state}")]);
        lines.extend(group.threads.iter().take(LISTED_THREADS).map(|(process, thread)| {
            format!("  {} (pid {}, tid {})", thread.shown_name(process), process.pid, thread.tid)
        }));
        if let Some(more @ 1..) = group.threads.len().checked_sub(LISTED_THREADS) {
            lines.push(format!("  and {more} more; --json lists all"));
        }
        lines.extend(group.stack.frames().map(|frame| format!("      {}", labels::frame(frame))));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

pub fn json(profile: &Profile, groups: &[Group<'_>]) -> String {
    let processes = &profile.names.processes;
    let process = |process: &Process| {
        json!({
            "pid": process.pid,
            "parent_pid": processes.get(&process.parent).map(|parent| parent.pid),
            "command": process.command,
            "python": known(&process.python),
            "has_cuda": process.has_driver,
        })
    };
    let group = |group: &Group<'_>| {
        let threads = group.threads.iter().map(|(process, thread)| {
            json!({"pid": process.pid, "tid": thread.tid, "name": thread.shown_name(process)})
        });
        json!({
            "state": labels::state(group.activity),
            "threads": Vec::from_iter(threads),
            "frames": Vec::from_iter(group.stack.frames().map(frame)),
        })
    };
    let dump = json!({
        "processes": Vec::from_iter(processes.values().map(process)),
        "groups": Vec::from_iter(groups.iter().map(group)),
        "notes": Vec::from_iter(profile.notes.iter().map(|note| &note.text)),
    });
    format!("{dump:#}\n")
}

fn frame(frame: &Frame) -> Value {
    let kind = match frame.kind {
        FrameKind::Python => "python",
        FrameKind::Native | FrameKind::Cuda => "native",
        FrameKind::Linux | FrameKind::Ioctl => "linux",
        _ => "gap",
    };
    let line = (frame.line != 0).then_some(frame.line);
    json!({"kind": kind, "function": known(&frame.name), "file": known(&frame.file), "line": line})
}

fn known(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}
