//! Where all threads are now, for people and as JSON.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{labels, summary};
use crate::{
    analysis::{Group, Profile},
    recording::{Activity, Frame, FrameKind, Process, Thread},
    text::printable,
    units,
};

const LISTED_THREADS: usize = 8;

/// An argument or a variable of a Python frame.
#[derive(PartialEq, Eq, Hash)]
pub struct Local {
    pub name: String,
    pub value: String,
    pub is_argument: bool,
}

/// By [`Thread::key`], the locals of each Python frame, innermost first. `None` where unknown.
pub type LocalsByThread = BTreeMap<u32, Vec<Option<Vec<Local>>>>;

/// The threads of a group that also have the same locals.
struct Section<'a> {
    activity: Activity,
    threads: Vec<(&'a Process, &'a Thread)>,
    frames: Vec<(&'a Frame, Option<&'a [Local]>)>,
}

fn sections<'a>(groups: &'a [Group<'a>], locals: Option<&'a LocalsByThread>) -> Vec<Section<'a>> {
    let mut sections = Vec::new();
    for group in groups {
        let mut threads_by_locals = IndexMap::<_, Vec<_>>::new();
        for &(process, thread) in &group.threads {
            let stack_locals = locals.and_then(|locals| locals.get(&thread.key));
            threads_by_locals.entry(stack_locals).or_default().push((process, thread));
        }
        for (stack_locals, threads) in threads_by_locals {
            let mut frame_locals = stack_locals.into_iter().flatten().map(Option::as_deref);
            let frames = group.stack.frames().filter(|frame| frame.kind != FrameKind::Module);
            let frames = frames.map(|frame| match frame.kind {
                FrameKind::Python => (frame, frame_locals.next().flatten()),
                _ => (frame, None),
            });
            sections.push(Section { activity: group.activity, threads, frames: frames.collect() });
        }
    }
    sections
}

pub fn text(profile: &Profile, groups: &[Group<'_>], locals: Option<&LocalsByThread>) -> String {
    let mut lines = Vec::new();
    for process in profile.names.processes.values() {
        let threads = profile.names.threads.values().filter(|thread| thread.process == process.key);
        lines.push(summary::process_line(process, threads.count()));
    }
    for section in sections(groups, locals) {
        let count = units::counted(section.threads.len() as u64, "thread", "threads");
        let state = match section.activity {
            Activity::Running | Activity::Blocked => labels::state(section.activity).into(),
            wait => format!("waiting ({})", labels::state(wait)),
        };
        lines.extend([String::new(), format!("{count}, {state}")]);
        lines.extend(section.threads.iter().take(LISTED_THREADS).map(|(process, thread)| {
            format!("  {} (pid {}, tid {})", thread.shown_name(process), process.pid, thread.tid)
        }));
        if let Some(more @ 1..) = section.threads.len().checked_sub(LISTED_THREADS) {
            lines.push(format!("  and {more} more; --json lists all"));
        }
        for (frame, locals) in section.frames {
            lines.push(format!("      {}", labels::frame(frame)));
            for Local { name, value, is_argument } in locals.unwrap_or_default() {
                let kind = if *is_argument { "arg" } else { "var" };
                lines.push(format!("          {kind} {name} = {value}"));
            }
        }
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

pub fn json(profile: &Profile, groups: &[Group<'_>], locals: Option<&LocalsByThread>) -> String {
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
    let group = |section: &Section<'_>| {
        let threads = section.threads.iter().map(|(process, thread)| {
            json!({"pid": process.pid, "tid": thread.tid, "name": thread.shown_name(process)})
        });
        let frames = section.frames.iter().map(|&(frame, frame_locals)| {
            let mut object = frame_json(frame);
            if locals.is_some() {
                object["locals"] = frame_locals
                    .map(|locals| Value::from_iter(locals.iter().map(local_json)))
                    .into();
            }
            object
        });
        json!({
            "state": labels::state(section.activity),
            "threads": Vec::from_iter(threads),
            "frames": Vec::from_iter(frames),
        })
    };
    let dump = json!({
        "processes": Vec::from_iter(processes.values().map(process)),
        "groups": Vec::from_iter(sections(groups, locals).iter().map(group)),
        "notes": Vec::from_iter(profile.provenance.notes()),
    });
    format!("{dump:#}\n")
}

fn frame_json(frame: &Frame) -> Value {
    let kind = match frame.kind {
        FrameKind::Python => "python",
        FrameKind::Native | FrameKind::Cuda => "native",
        FrameKind::Linux | FrameKind::Ioctl => "linux",
        _ => "gap",
    };
    let line = (frame.line != 0).then_some(frame.line);
    json!({"kind": kind, "function": known(&frame.name), "file": known(&frame.file), "line": line})
}

/// JSON escapes only ASCII's control characters, and a terminal obeys others too.
fn local_json(Local { name, value, is_argument }: &Local) -> Value {
    json!({"name": printable(name), "value": printable(value), "is_argument": is_argument})
}

fn known(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}
