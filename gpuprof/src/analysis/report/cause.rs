//! Why a thread that should be launching work is not.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{listeners::Listeners, set_up::SetUp};
use crate::{
    analysis::{Period, Profile, collectives::is_in_collective, symptoms::Pacing},
    frameworks::{is_loading, python_frames},
    recording::{Activity, Detail, FrameKind, Site},
};

/// A module that makes this many launches as it is imported is the job itself.
const WORKING_IMPORT_LAUNCHES: u64 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Gpu,
    Gil,
    /// Starting or ending the interpreter, importing, or setting up CUDA and the model.
    StartUp,
    /// No one has asked for anything.
    Request,
    /// Other ranks.
    Peers,
    /// Work or waits of its own, such as for input.
    Host,
    /// The events that would tell were lost, or there were none.
    Unknown,
}

pub struct Causes<'a> {
    profile: &'a Profile,
    pub listeners: Listeners<'a>,
    /// See [`WORKING_IMPORT_LAUNCHES`].
    working_imports: FxHashSet<&'a str>,
    pub set_up: SetUp<'a>,
    /// The processes whose own work before their loops is brief enough to pass as start-up.
    quick_starters: FxHashSet<u32>,
}

impl<'a> Causes<'a> {
    pub fn new(
        profile: &'a Profile,
        feeders: &FxHashSet<u32>,
        pacings: &[(u32, &'a Pacing)],
    ) -> Self {
        let mut imports = FxHashMap::<_, u64>::default();
        for ((site, _), tally) in &profile.by_site {
            if site.activity == Activity::Launch
                && let Some(file) = imported_file(site)
            {
                let total = imports.entry(file).or_default();
                *total = total.saturating_add(tally.total.count);
            }
        }
        let launches = profile.total(Activity::Launch).count;
        imports.retain(|_, count| *count >= WORKING_IMPORT_LAUNCHES.max(launches / 2));
        let mut causes = Self {
            profile,
            listeners: Listeners::new(profile, feeders),
            working_imports: imports.into_keys().collect(),
            set_up: SetUp::new(profile, pacings.iter().flat_map(|(_, pacing)| pacing.sites.keys())),
            quick_starters: FxHashSet::default(),
        };
        let quick =
            pacings.iter().filter(|(process, pacing)| causes.starts_quickly(*process, pacing));
        causes.quick_starters = quick.map(|&(process, _)| process).collect();
        causes
    }

    pub fn of(&self, site: &Site) -> Cause {
        let is_loading = || is_loading(&site.stack);
        match site.activity {
            Activity::WaitingForGpu => Cause::Gpu,
            _ if is_lost(site) => Cause::Unknown,
            _ if self.listeners.listens(site) && !is_loading() && !is_in_collective(site) => {
                Cause::Request
            }
            _ if self.is_start_up(site) => Cause::StartUp,
            Activity::WaitingForGil => Cause::Gil,
            _ if is_loading() => Cause::Host,
            _ if is_in_collective(site) => Cause::Peers,
            _ if self.listeners.is_awaited_at(site) => Cause::Request,
            _ if self.listeners.may_be_awaited_at(site) => Cause::Unknown,
            _ => Cause::Host,
        }
    }

    /// A job that takes longer to get ready than it then runs is held back by that.
    fn starts_quickly(&self, process: u32, pacing: &Pacing) -> bool {
        let early = pacing
            .sites
            .iter()
            .filter(|(site, _)| self.is_before_loop(site) && self.of(site) == Cause::Host);
        self.set_up.end(process).is_some()
            && early.fold(0, |sum, (_, time)| time.saturating_add(sum))
                < self.set_up.time_after(process)
    }

    /// Whether `site`, seen only within `span`, is start-up or exit of a process that has a loop.
    /// Unlike [`Self::of`], it is quick enough to ask of every site.
    pub fn is_outside_loop(&self, site: &Site, span: Option<Period>) -> bool {
        let Some(thread) = self.profile.names.threads.get(&site.thread) else { return false };
        let names = &self.profile.names;
        let is_outside_python = site.activity == Activity::Running
            && site.stack.to_python_line().depth() == 0
            && names.loop_threads(thread.process).next().is_some()
            && self.is_start_up(site);
        is_outside_python
            || self.quick_starters.contains(&thread.process)
                && self.set_up.is_before_loop(site, span)
    }

    fn is_before_loop(&self, site: &Site) -> bool {
        self.set_up.is_before_loop(site, self.profile.span_of(site, Detail::default()))
    }

    fn is_start_up(&self, site: &Site) -> bool {
        const SET_UP: [&str; 6] = ["Init", "Ctx", "Device", "Module", "Library", "Link"];
        let names = &self.profile.names;
        let Some((process, _)) = names.owner(site.thread) else { return false };
        let period = self.profile.period();
        // With no frame at all, only the process's own start or end can be what ran.
        let starts_or_ends = || {
            self.set_up.end(process.key).is_some()
                || process.end.is_some_and(|end| end <= period.end)
        };
        let is_outside_python = !site.activity.is_blocked()
            && python_frames(&site.stack).next().is_none()
            && (site.stack.depth() > 0 || starts_or_ends())
            && names.is_main_thread(site.thread)
            && !process.python.is_empty()
            && self.profile.trace_note().is_none();
        let call = site.stack.inner(FrameKind::Cuda).map(|call| &*call.name);
        is_outside_python
            || call.is_some_and(|call| SET_UP.iter().any(|part| call.contains(part)))
            || imported_file(site).is_some_and(|file| !self.working_imports.contains(file))
            || self.set_up.is_one_off(site)
            || self.quick_starters.contains(&process.key) && self.is_before_loop(site)
    }
}

/// Whether it has a gap in place of all its Python frames, or no known state.
fn is_lost(site: &Site) -> bool {
    let line = site.stack.to_python_line();
    // A trace's gaps lie between its events, where the thread surely was on the host.
    site.activity == Activity::Unknown
        || site.activity != Activity::Traced
            && line.depth() > 0
            && line.frames().all(|frame| frame.kind == FrameKind::Gap)
}

pub fn is_collecting(site: &Site) -> bool {
    site.stack.frames().any(|frame| frame.kind == FrameKind::Collector)
}

/// The file that the innermost import is running, or else the importer's own.
fn imported_file(site: &Site) -> Option<&str> {
    let mut inner = None;
    python_frames(&site.stack).find_map(|frame| {
        let callee = inner.replace(frame).unwrap_or(frame);
        frame.file.starts_with("<frozen importlib").then_some(&*callee.file)
    })
}
