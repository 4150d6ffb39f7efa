//! The streams whose work goes into a graph, and does not run.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::probes::{Export, Role};

pub const DEFAULT_STREAM: u64 = 0;
const LEGACY_STREAM: u64 = 1;
const PER_THREAD_STREAM: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stream {
    Shared(u64),
    /// The default stream of the thread with this id.
    Own(u32),
}

impl Stream {
    pub fn new(handle: Option<u64>, export: Export, tid: u32) -> Option<Self> {
        Some(match handle? {
            DEFAULT_STREAM if export.is_per_thread => Self::Own(tid),
            PER_THREAD_STREAM => Self::Own(tid),
            handle => Self::Shared(handle),
        })
    }

    /// For [`Detail::stream`](crate::recording::Detail::stream). A handle is too long for that.
    pub fn key(handle: Option<u64>, export: Export, tid: u32) -> u32 {
        let uses_default = matches!(export.function.role, Role::Copy(_) | Role::Set(_))
            && !export.function.name.ends_with("Async");
        match Self::new(handle.or(uses_default.then_some(DEFAULT_STREAM)), export, tid) {
            None => 0,
            Some(Self::Shared(DEFAULT_STREAM | LEGACY_STREAM)) => 1,
            Some(other) => (FxBuildHasher.hash_one(other) as u32).max(2),
        }
    }
}

/// Each stream and event that is part of a capture, with the stream that began it.
#[derive(Default)]
pub struct GraphCaptures {
    streams: FxHashMap<Stream, Stream>,
    events: FxHashMap<u64, Stream>,
}

impl GraphCaptures {
    pub fn holds(&self, stream: Option<Stream>) -> bool {
        stream.is_some_and(|stream| self.streams.contains_key(&stream))
    }

    pub fn are_open(&self) -> bool {
        !self.streams.is_empty()
    }

    pub fn begin(&mut self, stream: Stream) {
        self.streams.insert(stream, stream);
    }

    pub fn end(&mut self, stream: Stream) {
        self.streams.retain(|_, origin| *origin != stream);
        self.events.retain(|_, origin| *origin != stream);
    }

    pub fn recorded(&mut self, event: u64, stream: Stream) {
        match self.streams.get(&stream) {
            Some(&origin) => self.events.insert(event, origin),
            None => self.events.remove(&event),
        };
    }

    pub fn awaited(&mut self, event: u64, stream: Stream) {
        self.streams.extend(self.events.get(&event).map(|&origin| (stream, origin)));
    }
}
