//! Removes from a worker process's stacks the frames that it inherited from its parent.
//!
//! This covers `multiprocessing`, what is built on it, and gunicorn. After a bare `os.fork()` the child
//! goes on in its stack, which stays whole.

use rustc_hash::FxHashMap;

use super::names::Names;
use crate::{
    frameworks::{is_fork, is_worker_entry},
    recording::{Site, Stack},
};

const MAX_REMEMBERED: usize = 200_000;

#[derive(Default)]
pub struct InheritedFrames {
    /// By thread.
    lineages: FxHashMap<u32, InheritanceSource>,
    trimmed: FxHashMap<(Stack, InheritanceSource), Stack>,
}

/// Where a thread got its outer frames from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum InheritanceSource {
    /// It has no inherited frames, which spares most threads any work.
    Fresh,
    /// Its process is a copy of its parent.
    Forked,
    /// Its process may yet turn out to be a worker.
    Child,
}

impl InheritedFrames {
    /// `None` if the stack stays as it is.
    pub fn trim(&mut self, site: &Site, names: &Names) -> Option<Stack> {
        if site.stack.to_python_line().depth() == 0 {
            return None;
        }
        let source = *self.lineages.entry(site.thread).or_insert_with(|| lineage_of(site, names));
        if source == InheritanceSource::Fresh {
            return None;
        }
        if self.trimmed.len() > MAX_REMEMBERED {
            self.trimmed.clear();
        }
        let mut unknown = Vec::new();
        let mut outer = &site.stack;
        let mut trimmed = loop {
            if let Some(known) = self.trimmed.get(&(outer.clone(), source)) {
                break known.clone();
            }
            let Some((frame, caller)) = outer.split() else { break Stack::default() };
            unknown.push((outer, frame, caller));
            outer = caller;
        };
        for (whole, frame, caller) in unknown.into_iter().rev() {
            // A worker is in the forking function before and after its own work, and may fork too.
            let is_own_fork = || {
                source == InheritanceSource::Forked
                    && is_fork(frame)
                    && !trimmed.frames().any(is_worker_entry)
            };
            trimmed = if is_worker_entry(frame) || is_own_fork() {
                Stack::default().push(frame.clone())
            } else if trimmed.depth() == caller.depth() {
                whole.clone()
            } else {
                trimmed.push(frame.clone())
            };
            self.trimmed.insert((whole.clone(), source), trimmed.clone());
        }
        (trimmed.depth() != site.stack.depth()).then_some(trimmed)
    }
}

fn lineage_of(site: &Site, names: &Names) -> InheritanceSource {
    let Some((process, _)) = names.owner(site.thread) else { return InheritanceSource::Fresh };
    match names.processes.get(&process.parent) {
        _ if !names.is_main_thread(site.thread) => InheritanceSource::Fresh,
        Some(parent) if parent.pid != process.pid && parent.command == process.command => {
            InheritanceSource::Forked
        }
        Some(parent) if parent.pid != process.pid || parent.parent != 0 => InheritanceSource::Child,
        // A worker can be recorded without its parent.
        _ if site.stack.frames().any(is_worker_entry) => InheritanceSource::Child,
        _ => InheritanceSource::Fresh,
    }
}
