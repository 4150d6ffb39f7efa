//! Takes from a worker process's stacks the frames that it inherited, which are its parent's lines.

use rustc_hash::FxHashMap;

use super::names::Names;
use crate::{
    frameworks::{is_fork, is_worker_entry},
    recording::{Site, Stack},
};

const MOST_REMEMBERED: usize = 200_000;

#[derive(Default)]
pub struct Trimmer {
    /// By thread.
    origins: FxHashMap<u32, Origin>,
    trimmed: FxHashMap<(Stack, Origin), Stack>,
}

/// How a thread came by its stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    /// It has no inherited frames, which spares most threads any work.
    Fresh,
    /// Its process is a copy of its parent.
    Forked,
    /// Its process may yet turn out to be a worker.
    Child,
}

impl Trimmer {
    /// `None` if the stack stays as it is.
    pub fn trim(&mut self, site: &Site, names: &Names) -> Option<Stack> {
        if site.stack.to_python_line().depth() == 0 {
            return None;
        }
        let origin = *self.origins.entry(site.thread).or_insert_with(|| origin_of(site, names));
        if origin == Origin::Fresh {
            return None;
        }
        if self.trimmed.len() > MOST_REMEMBERED {
            self.trimmed.clear();
        }
        let mut unknown = Vec::new();
        let mut outer = &site.stack;
        let mut trimmed = loop {
            if let Some(known) = self.trimmed.get(&(outer.clone(), origin)) {
                break known.clone();
            }
            let Some((frame, caller)) = outer.split() else { break Stack::default() };
            unknown.push((outer, frame, caller));
            outer = caller;
        };
        for (whole, frame, caller) in unknown.into_iter().rev() {
            // A worker is in the forking function before and after its own work, and may fork too.
            let is_own_fork = || {
                origin == Origin::Forked && is_fork(frame) && !trimmed.frames().any(is_worker_entry)
            };
            trimmed = if is_worker_entry(frame) || is_own_fork() {
                Stack::default().push(frame.clone())
            } else if trimmed.depth() == caller.depth() {
                whole.clone()
            } else {
                trimmed.push(frame.clone())
            };
            self.trimmed.insert((whole.clone(), origin), trimmed.clone());
        }
        (trimmed.depth() != site.stack.depth()).then_some(trimmed)
    }
}

fn origin_of(site: &Site, names: &Names) -> Origin {
    let Some((process, _)) = names.owner(site.thread) else { return Origin::Fresh };
    match names.processes.get(&process.parent) {
        _ if !names.is_main_thread(site.thread) => Origin::Fresh,
        Some(parent) if parent.pid != process.pid && parent.command == process.command => {
            Origin::Forked
        }
        Some(parent) if parent.pid != process.pid || parent.parent != 0 => Origin::Child,
        // A worker can be recorded without its parent.
        _ if site.stack.frames().any(is_worker_entry) => Origin::Child,
        _ => Origin::Fresh,
    }
}
