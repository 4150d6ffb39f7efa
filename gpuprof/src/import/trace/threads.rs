//! A trace's processes and threads.

use super::{
    events::{Events, Task},
    header::Header,
    names::Kind,
};
use crate::frameworks::backward::{self, AUTOGRAD_THREAD};
use crate::recording::{Process, Thread};

/// PyTorch's ids for the Python threads that ran no operator.
const NO_IDS: Task = Task { pid: 0, tid: 0 };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ThreadRole {
    /// It runs the backward pass for other threads.
    Autograd,
    /// It runs Python or operators.
    Model,
    /// Only its CUDA calls were traced, or it is not one thread.
    Other,
}

pub struct TraceThread {
    pub thread: Thread,
    pub role: ThreadRole,
    pub is_main: bool,
    /// The end of its last span.
    pub last: i64,
}

pub struct ThreadTable {
    /// Each key is one more than the index.
    pub processes: Vec<Process>,
    /// In the order of [`Events::threads`].
    pub members: Vec<TraceThread>,
}

impl ThreadTable {
    /// The spans must be in order.
    pub fn new(events: &Events, header: &Header) -> Self {
        let mut table = Self { processes: Vec::new(), members: Vec::new() };
        let first_pid = events.threads.iter().map(|task| task.pid).find(|&pid| pid != 0);
        for (&task, key) in events.threads.iter().zip(1..) {
            let pid = if task == NO_IDS { first_pid.unwrap_or(0) } else { task.pid };
            let process = table.process(pid, events, header);
            let name = thread_name(task, events);
            let role = if backward::is_autograd_thread(&name) {
                ThreadRole::Autograd
            } else {
                ThreadRole::Other
            };
            let thread = Thread { key, process, tid: task.tid, name, ..Thread::default() };
            table.members.push(TraceThread { thread, role, is_main: pid == task.tid, last: 0 });
        }
        for span in &events.spans {
            let member = &mut table.members[usize::from(span.thread)];
            member.last = member.last.max(span.end);
            if span.kind == Kind::Call {
                table.processes[member.thread.process as usize - 1].has_driver = true;
            } else if member.role == ThreadRole::Other && member.thread.tid != 0 {
                // A thread that runs its own backward pass has run a forward one first.
                let is_autograd = !member.is_main
                    && backward::is_autograd_operator(&events.names[span.name].name);
                member.role = if is_autograd { ThreadRole::Autograd } else { ThreadRole::Model };
                if is_autograd {
                    member.thread.name = AUTOGRAD_THREAD.into();
                }
            }
        }
        if table.processes.is_empty() {
            table.process(0, &Events::default(), header);
        }
        table
    }

    /// The key of the process that queued the work whose call is not known, or zero.
    pub fn only_cuda_user(&self) -> u32 {
        let users = Vec::from_iter(self.processes.iter().filter(|process| process.has_driver));
        match (users.as_slice(), self.processes.as_slice()) {
            (&[only], _) | (_, [only]) => only.key,
            _ => 0,
        }
    }

    fn process(&mut self, pid: u32, events: &Events, header: &Header) -> u32 {
        if let Some(known) = self.processes.iter().find(|process| process.pid == pid) {
            return known.key;
        }
        let key = self.processes.len() as u32 + 1;
        // PyTorch renames the main thread, and with it the process.
        let name = events.process_names.get(&pid).filter(|name| *name != "pt_main_thread");
        let name = name.filter(|name| !name.is_empty()).map_or("python", String::as_str);
        let command = vec![name.into()];
        let python = "3".into();
        let rank = header.rank.clone();
        self.processes.push(Process { key, pid, command, python, rank, ..Process::default() });
        key
    }
}

fn thread_name(task: Task, events: &Events) -> String {
    let Some(label) = events.thread_names.get(&task).filter(|_| task != NO_IDS) else {
        return if task == NO_IDS { "threads without ids" } else { "thread" }.into();
    };
    // Kineto writes `thread 41 (python)`.
    let inner = || label.strip_prefix("thread ")?.split_once(" (")?.1.strip_suffix(')');
    inner().unwrap_or(label).into()
}
