//! Why a thread that should be launching work is not.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{request_waits::RequestWaits, startup::Startup};
use crate::{
    analysis::{Period, Profile, collectives::is_in_collective, symptoms::LaunchHistory},
    frameworks::{file_being_imported, is_loading, python_frames},
    recording::{Activity, DataKind, Detail, FrameKind, Site},
};

/// A module that makes this many launches, and half of all, while it is imported is the job itself,
/// and not start-up.
const MIN_LAUNCHES_IN_IMPORT: u64 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IdleCause {
    /// Waiting for the GPU.
    Gpu,
    /// Waiting for the GIL.
    Gil,
    /// Starting or ending the interpreter, importing, or setting up CUDA and the model.
    Startup,
    /// Waiting for a client or for stdin.
    Request,
    /// Waiting in a collective.
    OtherRanks,
    /// Work or waits of its own, such as for input.
    Host,
    /// The events that would tell were lost, or there were none.
    Unknown,
}

/// Gives each site its [`IdleCause`].
pub struct IdleCauses<'a> {
    profile: &'a Profile,
    pub requests: RequestWaits<'a>,
    /// See [`MIN_LAUNCHES_IN_IMPORT`].
    launching_imports: FxHashSet<&'a str>,
    pub startup: Startup<'a>,
    /// The processes whose own work before their training loops is brief enough to be start-up.
    quick_starters: FxHashSet<u32>,
}

impl<'a> IdleCauses<'a> {
    pub fn new(
        profile: &'a Profile,
        launch_threads: &FxHashSet<u32>,
        histories: &[(u32, &'a LaunchHistory)],
    ) -> Self {
        let mut imports = FxHashMap::<_, u64>::default();
        for ((site, _), tally) in &profile.by_site {
            if site.activity == Activity::Launch
                && let Some(file) = file_being_imported(&site.stack)
            {
                let total = imports.entry(file).or_default();
                *total = total.saturating_add(tally.total.count);
            }
        }
        let launches = profile.total(Activity::Launch).count;
        imports.retain(|_, count| *count >= MIN_LAUNCHES_IN_IMPORT.max(launches / 2));
        let mut causes = Self {
            profile,
            requests: RequestWaits::new(profile, launch_threads),
            launching_imports: imports.into_keys().collect(),
            startup: Startup::new(
                profile,
                histories.iter().flat_map(|(_, history)| history.sites.keys()),
            ),
            quick_starters: FxHashSet::default(),
        };
        let quick =
            histories.iter().filter(|(process, history)| causes.starts_quickly(*process, history));
        causes.quick_starters = quick.map(|&(process, _)| process).collect();
        causes
    }

    pub fn of(&self, site: &Site) -> IdleCause {
        let is_loading = || is_loading(&site.stack);
        match site.activity {
            Activity::WaitingForGpu => IdleCause::Gpu,
            _ if is_lost(site) => IdleCause::Unknown,
            _ if self.requests.listens(site) && !is_loading() && !is_in_collective(site) => {
                IdleCause::Request
            }
            _ if self.is_startup(site) => IdleCause::Startup,
            Activity::WaitingForGil => IdleCause::Gil,
            _ if is_loading() => IdleCause::Host,
            _ if is_in_collective(site) => IdleCause::OtherRanks,
            _ if self.requests.is_awaited_at(site) => IdleCause::Request,
            _ if self.requests.may_be_awaited_at(site) => IdleCause::Unknown,
            _ => IdleCause::Host,
        }
    }

    /// If a job takes longer to get ready than it then runs, that is its bottleneck, and is not left out.
    fn starts_quickly(&self, process: u32, history: &LaunchHistory) -> bool {
        let early = history
            .sites
            .iter()
            .filter(|(site, _)| self.is_before_loop(site) && self.of(site) == IdleCause::Host);
        self.startup.end(process).is_some()
            && early.fold(0, |sum, (_, time)| time.saturating_add(sum))
                < self.startup.time_after(process)
    }

    /// Whether `site`, seen only within `span`, is start-up or exit of a process that has a loop.
    /// Unlike [`Self::of`], it is fast enough to call for every site.
    pub fn is_outside_loop(&self, site: &Site, span: Option<Period>) -> bool {
        let Some(thread) = self.profile.names.threads.get(&site.thread) else { return false };
        let names = &self.profile.names;
        let is_outside_python = site.activity == Activity::Running
            && site.stack.to_python_line().depth() == 0
            && names.loop_threads(thread.process).next().is_some()
            && self.is_startup(site);
        is_outside_python
            || self.quick_starters.contains(&thread.process)
                && self.startup.is_before_loop(site, span)
    }

    fn is_before_loop(&self, site: &Site) -> bool {
        self.startup.is_before_loop(site, self.profile.span_of(site, Detail::default()))
    }

    fn is_startup(&self, site: &Site) -> bool {
        // Parts of the names of the CUDA functions that set a job up.
        const SETUP_CALLS: [&str; 6] = ["Init", "Ctx", "Device", "Module", "Library", "Link"];
        let names = &self.profile.names;
        let Some((process, _)) = names.owner(site.thread) else { return false };
        let period = self.profile.period();
        // A stack with no frames is start-up only if the process's start or end was recorded.
        let starts_or_ends = || {
            self.startup.end(process.key).is_some()
                || process.end.is_some_and(|end| end <= period.end)
        };
        let is_outside_python = !site.activity.is_blocked()
            && python_frames(&site.stack).next().is_none()
            && (site.stack.depth() > 0 || starts_or_ends())
            && names.is_main_thread(site.thread)
            && !process.python.is_empty()
            && self.profile.can_hold(DataKind::CpuSamples);
        let call = site.stack.inner(FrameKind::Cuda).map(|call| &*call.name);
        is_outside_python
            || call.is_some_and(|call| SETUP_CALLS.iter().any(|part| call.contains(part)))
            || file_being_imported(&site.stack)
                .is_some_and(|file| !self.launching_imports.contains(file))
            || self.startup.is_one_off(site)
            || self.quick_starters.contains(&process.key) && self.is_before_loop(site)
    }
}

/// Whether its state is unknown, or all its Python frames were lost.
fn is_lost(site: &Site) -> bool {
    let line = site.stack.to_python_line();
    // A trace's gaps lie between its events, where the thread surely was on the host.
    site.activity == Activity::Unknown
        || site.activity != Activity::Traced
            && line.depth() > 0
            && line.frames().all(|frame| frame.kind == FrameKind::Gap)
}
