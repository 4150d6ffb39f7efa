//! The tracks that hold other tracks: processes, threads and GPUs.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    wire::{self, Track},
    writer::Writer,
};
use crate::{
    analysis::{Node, Period, Profile, StackForm, with_model_frames},
    output::labels,
    recording::Stack,
    text::printable,
};

/// The writer, and the ids and tracks that all files of one trace share.
pub struct SharedTracks<'w> {
    pub writer: Writer<'w>,
    merges_workers: bool,
    has_several_files: bool,
    /// Perfetto takes an id to mean one process or thread, but hosts and `exec` repeat ids.
    taken_pids: FxHashSet<u32>,
    taken_tids: FxHashSet<u32>,
    /// The groups that merged workers share, by parent and name.
    merged: FxHashMap<(u64, String), u64>,
}

impl<'w> SharedTracks<'w> {
    pub fn new(writer: Writer<'w>, merges_workers: bool, has_several_files: bool) -> Self {
        Self {
            writer,
            merges_workers,
            has_several_files,
            taken_pids: FxHashSet::default(),
            taken_tids: FxHashSet::default(),
            merged: FxHashMap::default(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Owner {
    Process(u32),
    Thread(u32),
    Gpu(u32),
}

/// One file's part of a trace.
pub struct Groups<'a, 'w> {
    shared: &'a mut SharedTracks<'w>,
    pub profile: &'a Profile,
    /// The time that was requested, and the part of it that the file covers.
    pub requested: Period,
    pub window: Period,
    file_name: &'a str,
    /// Each with whether Perfetto knows it by its id.
    tracks: FxHashMap<Owner, (u64, bool)>,
}

impl<'a, 'w> Groups<'a, 'w> {
    pub fn new(shared: &'a mut SharedTracks<'w>, profile: &'a Profile, file_name: &'a str) -> Self {
        let window = profile.period();
        let requested = profile.selection.window(window.start);
        Self { shared, profile, requested, window, file_name, tracks: FxHashMap::default() }
    }

    pub fn writer(&mut self) -> &mut Writer<'w> {
        &mut self.shared.writer
    }

    pub fn shown(&self, recorded: &Stack) -> Stack {
        match self.profile.form() {
            StackForm::Python => self.profile.shown(recorded.hiding_native()),
            StackForm::Native => recorded.clone(),
            StackForm::Model => self.profile.shown(with_model_frames(recorded)),
        }
    }

    /// Its label, as in a flame graph. `None` if the file does not know it.
    pub fn label(&self, owner: Owner) -> Option<String> {
        let names = &self.profile.names;
        let label = match owner {
            Owner::Process(key) => labels::node(Node::Process(names.processes.get(&key)?)),
            Owner::Thread(key) => names
                .owner(key)
                .map(|(process, thread)| labels::node(Node::Thread(process, thread)))?,
            Owner::Gpu(index) => labels::gpu(names.devices.get(&index)?),
        };
        Some(printable(&if self.shared.merges_workers {
            labels::without_ids(&label)
        } else {
            label.as_str().into()
        }))
    }

    pub fn track(&mut self, owner: Owner) -> u64 {
        self.track_and_has_id(owner).0
    }

    fn track_and_has_id(&mut self, owner: Owner) -> (u64, bool) {
        if let Some(&known) = self.tracks.get(&owner) {
            return known;
        }
        let names = &self.profile.names;
        let merges = self.shared.merges_workers;
        let mut track =
            Track { name: self.label(owner).unwrap_or("unknown".into()), ..Track::default() };
        match owner {
            Owner::Process(key) if let Some(process) = names.processes.get(&key) => {
                // Of the programs that ran under one PID, the last is the one that matters.
                let is_last = names.with_pid(process.pid).is_some_and(|last| last.key == key);
                if !merges
                    && is_last
                    && process.pid != 0
                    && self.shared.taken_pids.insert(process.pid)
                {
                    let name = printable(&labels::process(process));
                    track.process = Some(wire::Process { pid: process.pid, name });
                }
            }
            Owner::Thread(key) if let Some((process, thread)) = names.owner(key) => {
                let (parent, has_id) = self.track_and_has_id(Owner::Process(process.key));
                let pid = process.pid;
                let tid = thread.tid;
                track.parent = parent;
                if has_id && tid != 0 && self.shared.taken_tids.insert(tid) {
                    track.thread = Some(wire::Thread {
                        pid,
                        tid,
                        name: printable(thread.shown_name(process)),
                    });
                }
            }
            _ => {}
        }
        let has_id = track.process.is_some() || track.thread.is_some();
        let is_shared = merges && !matches!(owner, Owner::Gpu(_));
        if self.shared.has_several_files && track.parent == 0 && !is_shared {
            track.name += &format!(", in {}", self.file_name);
        }
        let SharedTracks { writer, merged, .. } = &mut *self.shared;
        let id = match is_shared {
            true => *merged
                .entry((track.parent, track.name.clone()))
                .or_insert_with(|| writer.track(track)),
            false => writer.track(track),
        };
        self.tracks.insert(owner, (id, has_id));
        (id, has_id)
    }
}
