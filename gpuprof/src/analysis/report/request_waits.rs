//! Which threads wait for clients, and whether the job's work comes from them.
//!
//! Training jobs listen too, for metrics and health checks, so a listening thread alone proves
//! nothing. A wait for a lock or a socket counts as one for requests only if:
//! - the listener is the main thread of that process, or of a server above it; or
//! - the process launches from a server's handlers; or
//! - most pauses in such waits end just after a listener has woken.
//!
//! It never does in an HTTP client, or while other threads keep busy.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    analysis::{Profile, Total, symptoms::LaunchHistory},
    frameworks::servers,
    recording::{Activity, Process, Site},
};

/// In a job that launches, a bare event loop that waits this often is fetching its input, and so is
/// a reader of stdin whose waits are too short for typing.
const MIN_FETCHING_WAITS: u64 = 10;

pub struct RequestWaits<'a> {
    profile: &'a Profile,
    /// Threads that fetch their input. See [`MIN_FETCHING_WAITS`].
    fetching_loops: FxHashSet<u32>,
    stdin_readers: FxHashSet<u32>,
    /// Threads that have been seen waiting for a client on a socket.
    acceptors: FxHashSet<u32>,
    /// Processes in which any thread listens.
    listening: FxHashSet<u32>,
    /// Those in which the main thread does.
    servers: FxHashSet<u32>,
    /// Those of the servers that may pass their requests to another process.
    front_ends: FxHashSet<u32>,
    /// Processes that launch from a server's handlers.
    handlers: FxHashSet<u32>,
    /// Whether threads that launch nothing run for a third of the time, so that a wait may be for them.
    has_producers: bool,
}

impl<'a> RequestWaits<'a> {
    pub fn new(profile: &'a Profile, launch_threads: &FxHashSet<u32>) -> Self {
        let in_loop = |site: &Site| {
            launch_threads.contains(&site.thread) && servers::waits_in_event_loop(site)
        };
        let is_quick = |waits: Total| waits.duration / waits.count < servers::TYPING_TIME;
        let on_stdin = frequent_waits(profile, servers::reads_stdin);
        let mut all = Self {
            profile,
            fetching_loops: frequent_waits(profile, in_loop).map(|(thread, _)| thread).collect(),
            stdin_readers: on_stdin
                .filter_map(|(thread, waits)| is_quick(waits).then_some(thread))
                .collect(),
            acceptors: FxHashSet::default(),
            listening: FxHashSet::default(),
            servers: FxHashSet::default(),
            front_ends: FxHashSet::default(),
            handlers: FxHashSet::default(),
            has_producers: false,
        };
        let mut produced = 0u64;
        for ((site, _), tally) in &profile.by_site {
            if site.activity == Activity::Running
                && !launch_threads.contains(&site.thread)
                && profile.names.rest_at(site).is_none()
            {
                produced = produced.saturating_add(tally.total.duration);
            } else {
                all.add(site);
            }
        }
        Self { has_producers: produced > profile.duration() / 3, ..all }
    }

    /// Whether it waits for a client itself, and is not just inferred to wait for a thread that does.
    pub fn listens(&self, site: &Site) -> bool {
        let may_serve =
            || !self.fetching_loops.contains(&site.thread) || servers::is_in_server(&site.stack);
        let reads_data = || self.stdin_readers.contains(&site.thread) && servers::reads_stdin(site);
        site.activity == Activity::WaitingForRequest && !reads_data()
            || servers::waits_in_server(site)
            || servers::waits_in_event_loop(site) && may_serve()
    }

    /// Whether it reads from a client that it has accepted, or waits for a thread that does.
    pub fn is_awaited_at(&self, site: &Site) -> bool {
        let Some((process, history)) = self.waiter(site) else { return false };
        if self.acceptors.contains(&site.thread) {
            return site.activity == Activity::WaitingForStream;
        }
        let key = &process.key;
        let mut above = self.profile.names.ancestors(process);
        let is_served = self.servers.contains(key)
            && !self.profile.names.is_main_thread(site.thread)
            || self.handlers.contains(key) && self.listening.contains(key)
            || history
                .is_some_and(|history| history.handovers_after_request > history.handovers / 2)
            || above.any(|ancestor| self.front_ends.contains(&ancestor.key));
        is_served && !self.has_producers
    }

    /// Whether it waits beside a listener, and was never seen to get its work from there or elsewhere.
    pub fn may_be_awaited_at(&self, site: &Site) -> bool {
        let Some((process, history)) = self.waiter(site) else { return false };
        let has_launched = history.is_some_and(|history| history.last_launch.is_some());
        process.rank.is_none()
            && !self.has_producers
            && (self.listening.contains(&process.key) || !self.front_ends.is_empty())
            && history.is_none_or(|history| history.handovers == 0)
            && (!has_launched || servers::waits_for_message(site))
    }

    /// Its process, if it is a wait that a request could end.
    fn waiter(&self, site: &Site) -> Option<(&'a Process, Option<&'a LaunchHistory>)> {
        let is_wait =
            matches!(site.activity, Activity::WaitingForLock | Activity::WaitingForStream);
        if !is_wait || self.listening.is_empty() || servers::is_in_client(&site.stack) {
            return None;
        }
        let (process, _) = self.profile.names.owner(site.thread)?;
        Some((process, self.profile.symptoms.pauses.processes.get(&process.key)))
    }

    fn add(&mut self, site: &Site) {
        let is_handler = site.activity == Activity::Launch && servers::is_in_server(&site.stack);
        if !is_handler && !self.listens(site) || servers::is_side_channel(&site.stack) {
            return;
        }
        let Some((&Process { key, .. }, _)) = self.profile.names.owner(site.thread) else { return };
        if is_handler {
            self.handlers.insert(key);
            return;
        }
        self.listening.insert(key);
        self.acceptors.extend((!servers::reads_stdin(site)).then_some(site.thread));
        if self.profile.names.is_main_thread(site.thread) {
            self.servers.insert(key);
            self.front_ends.extend(servers::is_front_end(&site.stack).then_some(key));
        }
    }
}

/// The threads with at least [`MIN_FETCHING_WAITS`] of the wanted waits, each with their total.
fn frequent_waits(
    profile: &Profile,
    is_wanted: impl Fn(&Site) -> bool,
) -> impl Iterator<Item = (u32, Total)> {
    let mut threads = FxHashMap::<_, Total>::default();
    for ((site, _), tally) in profile.by_site.iter().filter(|((site, _), _)| is_wanted(site)) {
        threads.entry(site.thread).or_default().add(tally.total);
    }
    let has_launched = profile.total(Activity::Launch).count > 0;
    threads.into_iter().filter(move |(_, waits)| has_launched && waits.count >= MIN_FETCHING_WAITS)
}
