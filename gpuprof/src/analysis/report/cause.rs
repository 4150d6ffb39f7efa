//! Why a thread that should be launching work is not.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    analysis::{Profile, collectives::is_in_collective},
    frameworks::library_path,
    recording::{Activity, Frame, FrameKind, Site},
};

/// Libraries that wait on another's behalf.
const PLUMBING: [&str; 5] = ["selectors.py", "socket.py", "ssl.py", "threading.py", "queue.py"];
/// A wait that one of these asks for is a wait for a client, or for a person.
const SERVERS: [&str; 18] = [
    "_pyrepl/",
    "aiohttp/web",
    "cmd.py",
    "code.py",
    "grpc/_server.py",
    "gunicorn/",
    "http/server.py",
    "hypercorn/",
    "ipykernel/",
    "pdb.py",
    "prompt_toolkit/",
    "ray/serve/",
    "sanic/",
    "socketserver.py",
    "tornado/",
    "uvicorn/",
    "waitress/",
    "zmq/",
];
const EVENT_LOOP: [&str; 1] = ["asyncio/"];
/// With no server around it, an event loop that launches and waits this often is fetching its input.
const BUSY_LOOP_WAITS: u64 = 10;
/// A module that makes this many launches as it is imported is the job itself.
const WORKING_IMPORT_LAUNCHES: u64 = 100;
/// These listen too, in jobs that serve no one.
const HELPERS: [&str; 5] = ["debugpy/", "ipykernel/", "multiprocessing/", "ray/", "wandb/"];
const LOADERS: [&str; 4] = ["datasets/", "torch/utils/data/", "torchdata/", "webdataset/"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Gpu,
    Gil,
    /// Starting or ending the interpreter, importing, or setting CUDA up.
    StartUp,
    /// No one has asked for anything.
    Request,
    /// Other ranks.
    Peers,
    /// Work or waits of its own, such as for input.
    Host,
}

pub struct Causes<'a> {
    profile: &'a Profile,
    /// Threads that have been seen waiting for a client, and their processes.
    listeners: FxHashSet<u32>,
    servers: FxHashSet<u32>,
    /// Whether any of those may hand its requests to another process.
    has_front_end: bool,
    /// Whether threads that launch nothing keep busy, so that a wait may be for them.
    has_producers: bool,
    /// See [`BUSY_LOOP_WAITS`] and [`WORKING_IMPORT_LAUNCHES`].
    busy_loops: FxHashSet<u32>,
    working_imports: FxHashSet<&'a str>,
}

impl<'a> Causes<'a> {
    pub fn new(profile: &'a Profile, feeders: &FxHashSet<u32>) -> Self {
        let (listeners, servers) = Default::default();
        let (mut waits, mut imports) =
            (FxHashMap::<_, u64>::default(), FxHashMap::<_, u64>::default());
        for ((site, _), tally) in &profile.by_site {
            let total = match site.activity {
                Activity::Launch => {
                    imported_file(site).map(|file| imports.entry(file).or_default())
                }
                _ if feeders.contains(&site.thread) && is_asked_by(site, &EVENT_LOOP) => {
                    Some(waits.entry(site.thread).or_default())
                }
                _ => None,
            };
            total.into_iter().for_each(|total| *total = total.saturating_add(tally.total.count));
        }
        let launches = profile.total(Activity::Launch).count;
        waits.retain(|_, count| *count >= BUSY_LOOP_WAITS && launches > 0);
        imports.retain(|_, count| *count >= WORKING_IMPORT_LAUNCHES.max(launches / 2));
        let mut causes = Self {
            profile,
            listeners,
            servers,
            has_front_end: false,
            has_producers: false,
            busy_loops: waits.into_keys().collect(),
            working_imports: imports.into_keys().collect(),
        };
        let mut produced = 0u64;
        for ((site, _), tally) in &profile.by_site {
            if site.activity == Activity::Running && !feeders.contains(&site.thread) {
                produced = produced.saturating_add(tally.total.duration);
            } else if causes.listens(site) && !passes_through(site, &HELPERS) {
                causes.listeners.insert(site.thread);
                causes.servers.extend(profile.names.threads.get(&site.thread).map(|it| it.process));
                causes.has_front_end |= passes_through(site, &SERVERS)
                    || passes_through(site, &[EVENT_LOOP[0], "socket.py"]);
            }
        }
        Self { has_producers: produced > profile.duration() / 3, ..causes }
    }

    pub fn of(&self, site: &Site) -> Cause {
        let call = site.stack.inner(FrameKind::Cuda).map(|call| &*call.name);
        match site.activity {
            Activity::WaitingForGpu => Cause::Gpu,
            _ if self.is_start_up(site, call) => Cause::StartUp,
            Activity::WaitingForGil => Cause::Gil,
            _ if is_loading(site) => Cause::Host,
            _ if is_in_collective(site) => Cause::Peers,
            _ if self.listens(site) || self.awaits_listener(site) => Cause::Request,
            _ => Cause::Host,
        }
    }

    fn is_start_up(&self, site: &Site, call: Option<&str>) -> bool {
        const SET_UP: [&str; 6] = ["Init", "Ctx", "Device", "Module", "Library", "Link"];
        let is_python = |(process, _): (&crate::recording::Process, _)| !process.python.is_empty();
        let is_outside_python = !site.activity.is_blocked()
            && python_frames(site).next().is_none()
            && self.profile.names.is_main_thread(site.thread)
            && self.profile.names.owner(site.thread).is_some_and(is_python)
            && self.profile.trace_note().is_none();
        is_outside_python
            || call.is_some_and(|call| SET_UP.iter().any(|part| call.contains(part)))
            || imported_file(site).is_some_and(|file| !self.working_imports.contains(file))
    }

    /// Whether it waits for a client itself, and is not just taken to wait for a thread that does.
    pub fn listens(&self, site: &Site) -> bool {
        let may_serve =
            || !self.busy_loops.contains(&site.thread) || passes_through(site, &SERVERS);
        site.activity == Activity::WaitingForRequest
            || is_asked_by(site, &SERVERS)
            || is_asked_by(site, &EVENT_LOOP) && may_serve()
    }

    /// Whether it reads from a client that it has accepted, or waits for a thread that does.
    fn awaits_listener(&self, site: &Site) -> bool {
        let is_on_stream = site.activity == Activity::WaitingForStream;
        let process = self.profile.names.threads.get(&site.thread).map_or(0, |it| it.process);
        if self.listeners.contains(&site.thread) {
            return is_on_stream;
        }
        (is_on_stream || site.activity == Activity::WaitingForLock)
            && (self.has_front_end || self.servers.contains(&process))
            && !self.has_producers
    }
}

pub fn is_loading(site: &Site) -> bool {
    passes_through(site, &LOADERS) || site.stack.frames().any(|it| it.name.contains("DataLoader"))
}

pub fn is_collecting(site: &Site) -> bool {
    site.stack.frames().any(|frame| frame.kind == FrameKind::Collector)
}

/// Whether this is a wait that one of these libraries asked for.
fn is_asked_by(site: &Site, libraries: &[&str]) -> bool {
    let asker = || python_frames(site).find(|frame| !is_in(frame, &PLUMBING));
    site.activity.is_blocked() && asker().is_some_and(|frame| is_in(frame, libraries))
}

/// The file that the innermost import is running, or else the importer's own.
fn imported_file(site: &Site) -> Option<&str> {
    let mut inner = None;
    python_frames(site).find_map(|frame| {
        let callee = inner.replace(frame).unwrap_or(frame);
        frame.file.starts_with("<frozen importlib").then_some(&*callee.file)
    })
}

fn python_frames(site: &Site) -> impl Iterator<Item = &Frame> {
    site.stack.frames().filter(|frame| frame.kind == FrameKind::Python)
}

fn is_in(frame: &Frame, libraries: &[&str]) -> bool {
    library_path(&frame.file).is_some_and(|path| libraries.iter().any(|it| path.starts_with(it)))
}

fn passes_through(site: &Site, libraries: &[&str]) -> bool {
    python_frames(site).any(|frame| is_in(frame, libraries))
}
