//! A process's contexts, and the GPUs that they are on.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::record_context::RecordContext;
use crate::recording::{Activity, Context, Record, Site, Stack, WithSite};

/// A call that makes a context, or retains a primary one.
pub struct Request {
    pub site: Site,
    pub ordinal: Option<u32>,
    /// As the kernel driver was told.
    pub uuid: Option<String>,
    pub is_primary: bool,
    /// Whether a context that we do not know must be this call's work.
    pub is_new: bool,
    pub status: u32,
}

pub enum ContextRelease {
    Handle(u64),
    /// Of the primary context on a device, and of one of its references.
    Primary(u32),
    Reference(u32),
}

struct LiveContext {
    record: WithSite<Context>,
    is_primary: bool,
    /// Known only for one that we saw made.
    references: Option<u32>,
    /// Whether only its ioctl was seen, and no handle is known for it yet.
    lacks_handle: bool,
}

#[derive(Default)]
pub struct Contexts {
    /// By key.
    live: BTreeMap<u32, LiveContext>,
    handles: FxHashMap<u64, u32>,
    /// By ordinal.
    uuids: FxHashMap<u32, String>,
}

impl Contexts {
    pub fn count(&self) -> usize {
        self.live.len()
    }

    /// The key of a context on this device, or zero.
    pub fn on_device(&self, ordinal: u32) -> u32 {
        let mut contexts = self.live.values().map(|live| &live.record.what);
        contexts.find(|context| context.ordinal == Some(ordinal)).map_or(0, |context| context.key)
    }

    pub fn uuid_of(&self, ordinal: u32) -> Option<&String> {
        self.uuids.get(&ordinal)
    }

    pub fn is_of_unknown_origin(&self, key: u32) -> bool {
        self.live.get(&key).is_some_and(|live| live.record.site.thread == 0)
    }

    /// Returns the context's key.
    pub fn requested(
        &mut self,
        request: Request,
        handle: Option<u64>,
        log: &mut RecordContext<'_>,
    ) -> u32 {
        let Request { site, ordinal, uuid, is_primary, is_new, status } = request;
        if let (Some(ordinal), Some(uuid)) = (ordinal, &uuid) {
            self.uuids.insert(ordinal, uuid.clone());
        }
        let may_exist = is_primary && uuid.is_none() && status == 0;
        let uuid = uuid.or_else(|| self.uuids.get(&ordinal?).cloned()).unwrap_or_default();
        let existing = || {
            let by_handle = handle.and_then(|handle| self.handles.get(&handle).copied());
            by_handle
                .or_else(|| self.primary(ordinal?))
                .or_else(|| self.only_without_handle(&uuid).filter(|_| is_new))
        };
        let key = may_exist.then(existing).flatten().unwrap_or_else(|| {
            let site = if is_new || status != 0 { site } else { unseen() };
            self.add(site, is_new.then_some(0), log)
        });

        let Some(live) = self.live.get_mut(&key) else { return key };
        let before = live.record.what.clone();
        (live.is_primary, live.lacks_handle) = (is_primary, false);
        live.references = live.references.map(|references| references + 1);
        let context = &mut live.record.what;
        (context.ordinal, context.status) = (ordinal, status);
        context.end = (status != 0).then_some(log.time);
        if context.uuid.is_empty() {
            context.uuid = uuid;
        }
        if *context != before {
            log.sink.push(Record::Context(live.record.clone()));
        }
        match handle.filter(|_| status == 0) {
            Some(handle) => drop(self.handles.insert(handle, key)),
            None if status != 0 => drop(self.live.remove(&key)),
            None => {}
        }
        key
    }

    /// The kernel driver was told of a new one, outside any call that makes one.
    pub fn appeared(&mut self, site: Site, uuid: String, log: &mut RecordContext<'_>) {
        let key = self.add(site, None, log);
        if let Some(live) = self.live.get_mut(&key) {
            (live.record.what.uuid, live.lacks_handle) = (uuid, true);
            log.sink.push(Record::Context(live.record.clone()));
        }
    }

    /// `is_whole` says that every context was seen being made.
    pub fn key_of(&mut self, handle: u64, is_whole: bool, log: &mut RecordContext<'_>) -> u32 {
        if let Some(&key) = self.handles.get(&handle) {
            return key;
        }
        let key = self.only_without_handle("").filter(|_| is_whole);
        let key = key.unwrap_or_else(|| self.add(unseen(), None, log));
        if let Some(live) = self.live.get_mut(&key) {
            live.lacks_handle = false;
            log.sink.push(Record::Context(live.record.clone()));
        }
        self.handles.insert(handle, key);
        key
    }

    pub fn alias(&mut self, new: u64, old: u64) {
        let key = self.handles.get(&old).copied();
        self.handles.extend(key.map(|key| (new, key)));
    }

    pub fn identify(&mut self, ordinal: u32, uuid: String, log: &mut RecordContext<'_>) {
        for LiveContext { record, .. } in self.live.values_mut() {
            if record.what.ordinal == Some(ordinal) && record.what.uuid.is_empty() {
                record.what.uuid = uuid.clone();
                log.sink.push(Record::Context(record.clone()));
            }
        }
        self.uuids.entry(ordinal).or_insert(uuid);
    }

    /// Returns the key of the context that this has ended, which is zero for one that we never knew.
    pub fn end(&mut self, ending: ContextRelease, log: &mut RecordContext<'_>) -> Option<u32> {
        let key = match ending {
            ContextRelease::Handle(handle) => self.handles.get(&handle).copied(),
            ContextRelease::Primary(ordinal) => self.primary(ordinal),
            ContextRelease::Reference(ordinal) => {
                let key = self.primary(ordinal)?;
                let references = self.live.get_mut(&key)?.references.as_mut()?;
                *references = references.saturating_sub(1);
                Some((*references == 0).then_some(key)?)
            }
        };
        let Some(LiveContext { mut record, .. }) = key.and_then(|key| self.live.remove(&key))
        else {
            return Some(0);
        };
        self.handles.retain(|_, other| Some(*other) != key);
        record.what.end = Some(log.time);
        log.sink.push(Record::Context(record));
        key
    }

    fn add(&mut self, site: Site, references: Option<u32>, log: &mut RecordContext<'_>) -> u32 {
        let key = log.sink.new_key();
        let what = Context { key, process: log.process, start: log.time, ..Context::default() };
        let record = WithSite { site, what };
        self.live.insert(
            key,
            LiveContext { record, is_primary: false, references, lacks_handle: false },
        );
        key
    }

    fn primary(&self, ordinal: u32) -> Option<u32> {
        let is_wanted =
            |live: &LiveContext| live.is_primary && live.record.what.ordinal == Some(ordinal);
        self.live.iter().find(|(_, live)| is_wanted(live)).map(|(&key, _)| key)
    }

    /// Among those on this GPU, or on any if `uuid` is empty.
    fn only_without_handle(&self, uuid: &str) -> Option<u32> {
        let fits = |live: &LiveContext| {
            live.lacks_handle && (uuid.is_empty() || live.record.what.uuid == uuid)
        };
        let mut keys = self.live.iter().filter(|(_, live)| fits(live)).map(|(&key, _)| key);
        keys.next().filter(|_| keys.next().is_none())
    }
}

fn unseen() -> Site {
    Site { thread: 0, stack: Stack::default(), activity: Activity::SetUp }
}
