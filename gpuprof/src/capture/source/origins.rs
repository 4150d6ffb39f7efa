//! Remembers how each process saw the files as it named one, since it may be gone when that is read.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::wanted::names_file;
use crate::{
    access::Owner,
    capture::{
        host::mount_namespace::{self, MountNamespace},
        processes::Process,
    },
    clock::Clock,
    recording::Record,
};

const MAX_FILES: usize = 4096;

struct Origin {
    latest: Arc<MountNamespace>,
    files: FxHashMap<Arc<str>, Arc<MountNamespace>>,
}

/// By process key.
#[derive(Default)]
pub struct Origins(FxHashMap<u32, Origin>);

impl Origins {
    /// Call before any of its code is seen.
    pub fn found_interpreter(&mut self, process: &Process, clock: Clock) {
        let started = match process.was_seen_to_start {
            true => Some(clock.unix_origin + process.record.start),
            false => mount_namespace::program_start(process.record.pid),
        };
        if let Some(namespace) = started.and_then(|time| MountNamespace::of(process.handle, time)) {
            self.start(process.record.key, Arc::new(namespace));
        }
    }

    pub fn forked(&mut self, parent: u32, child: u32) {
        if let Some(parent) = self.0.get(&parent) {
            self.start(child, parent.latest.clone());
        }
    }

    fn start(&mut self, process: u32, latest: Arc<MountNamespace>) {
        self.0.insert(process, Origin { latest, files: FxHashMap::default() });
    }

    /// The process has just run code from `file`, as `owner` if the kernel has said so.
    pub fn add_file(&mut self, process: &Process, file: &Arc<str>, owner: Option<Owner>) {
        let Some(Origin { latest, files }) = self.0.get_mut(&process.record.key) else { return };
        if !names_file(file) || files.contains_key(file) || files.len() == MAX_FILES {
            return;
        }
        if let Some(now) = MountNamespace::refresh(latest, process.handle, owner) {
            *latest = now;
            files.insert(file.clone(), latest.clone());
        }
    }

    pub fn namespace(&self, process: u32, file: &str) -> Option<&Arc<MountNamespace>> {
        self.0.get(&process)?.files.get(file)
    }

    pub fn forget_ended(&mut self, records: &[Record]) {
        for record in records {
            if let Record::Process(process) = record
                && process.end.is_some()
            {
                self.0.remove(&process.key);
            }
        }
    }
}
