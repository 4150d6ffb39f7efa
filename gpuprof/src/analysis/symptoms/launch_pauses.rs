//! When each process launched nothing, and what it did instead.
//!
//! A thread's pause is not its process's: PyTorch's main thread rests while another runs `backward`.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    analysis::{
        names::Names,
        period::Period,
        prune,
        table::Table,
        thread_states::{Gaps, RecentThreadStates},
    },
    frameworks::servers,
    recording::{Activity, Checkpoint, LONG_PAUSE, MILLISECOND, Record, Site},
};

/// Longer pauses are kept one by one: so many of the longest, each with so many sites.
const MIN_LONG_PAUSE: u64 = 30 * MILLISECOND;
const MAX_LONG_PAUSES: usize = 200;
const MAX_SITES_PER_PAUSE: usize = 16;
/// A launch this soon after a listener has woken may be for a request.
const REACTION_TIME: u64 = 50 * MILLISECOND;

/// A long pause between two launches.
pub struct LongPause {
    pub period: Period,
    /// The time in it that was not spent waiting for the GPU.
    pub on_host: u64,
    /// Where, longest first.
    pub sites: Vec<(Site, u64)>,
}

/// When one process launched, and what it did in between.
#[derive(Default)]
pub struct LaunchHistory {
    /// What it did in all pauses over [`LONG_PAUSE`], also before the first launch and after the last.
    pub sites: Table<Site, u64>,
    /// The same, since the last launch.
    pub since_last_launch: Table<Site, u64>,
    pub long_pauses: Vec<LongPause>,
    /// Between two launches, including waits for the GPU.
    pub longest_pause: u64,
    pub first_launch: Option<u64>,
    pub last_launch: Option<u64>,
    /// The thread that made the last launch.
    pub launch_thread: Option<u32>,
    /// How many pauses it spent mostly on a lock or a stream,
    pub handovers: u64,
    /// and how many of those ended just after a thread of the job had heard from a client.
    pub handovers_after_request: u64,
    /// By thread, since the last checkpoint.
    open_spans: BTreeMap<u32, LaunchSpan>,
}

/// From a thread's first launch to its last, within one checkpoint's records.
struct LaunchSpan {
    span: Period,
    pauses: Vec<Period>,
}

#[derive(Default)]
pub struct LaunchPauses {
    /// By key.
    pub processes: BTreeMap<u32, LaunchHistory>,
    living: BTreeSet<u32>,
    states: RecentThreadStates,
    /// When threads have recently woken from a wait for a client.
    requests: BTreeSet<u64>,
    /// The time of the last checkpoint.
    closed_until: u64,
}

impl LaunchPauses {
    pub(super) fn add(&mut self, record: &Record, window: Period, names: &Names) {
        match record {
            Record::Process(process) => drop(self.living.replace(process.key)),
            Record::Sum(sum) if sum.site.activity.is_state() => self.states.add_sum(sum),
            Record::Wait(wait) => {
                self.states.add_wait(wait);
                self.requests.extend(wait.end.filter(|&end| {
                    servers::may_bring_request(&wait.site, end.saturating_sub(wait.start))
                }));
            }
            Record::Sum(sum) if sum.site.activity == Activity::Launch && sum.detail.status == 0 => {
                self.launched(sum.site.thread, Period { start: sum.first, end: sum.last }, names);
            }
            Record::Pause(pause) => {
                if let Some(launches) =
                    self.launched(pause.thread, Period::instant(pause.end), names)
                {
                    launches.pauses.push(Period { start: pause.start, end: pause.end });
                }
            }
            Record::Checkpoint(checkpoint) => self.close_interval(checkpoint, window, names),
            _ => {}
        }
    }

    /// What all threads have done since the last checkpoint.
    pub(in crate::analysis) fn recent_states(&mut self) -> &RecentThreadStates {
        self.states.sort();
        &self.states
    }

    pub(in crate::analysis) fn prune(&mut self) {
        let tables = self
            .processes
            .values_mut()
            .flat_map(|history| [&mut history.sites, &mut history.since_last_launch]);
        for table in tables {
            for (site, time) in
                prune::take_lightest(&mut **table, |site| site.stack.depth(), |&time| time)
            {
                let total = table.entry(Site { stack: prune::placeholder(), ..site }).or_default();
                *total = total.saturating_add(time);
            }
        }
    }

    fn launched(&mut self, thread: u32, span: Period, names: &Names) -> Option<&mut LaunchSpan> {
        let history = self.processes.entry(names.threads.get(&thread)?.process).or_default();
        let launches =
            history.open_spans.entry(thread).or_insert(LaunchSpan { span, pauses: Vec::new() });
        launches.span = launches.span.join(span);
        Some(launches)
    }

    fn close_interval(&mut self, checkpoint: &Checkpoint, window: Period, names: &Names) {
        let time = checkpoint.time;
        let batch = Period { start: self.closed_until, end: time }.clip(window);
        self.states.sort();
        self.living.retain(|&key| {
            let Some(process) = names.processes.get(&key) else { return false };
            let life = Period { start: process.start, end: process.end.unwrap_or(u64::MAX) };
            let interval = Interval {
                states: &self.states,
                requests: &self.requests,
                names,
                period: life.clip(batch),
                lacks_pauses: checkpoint.has_unprobed_launches(),
            };
            let history = self.processes.entry(key).or_default();
            history.close_interval(&interval, names.main_thread(key), window.end);
            if process.end.is_some() && history.launch_thread.is_none() && !process.has_driver {
                self.processes.remove(&key);
            }
            process.end.is_none()
        });
        self.states.forget_before(time);
        self.requests = self.requests.split_off(&time.saturating_sub(REACTION_TIME));
        self.closed_until = self.closed_until.max(time);
    }
}

/// What threads did in `period`, which ends at a checkpoint.
struct Interval<'a> {
    states: &'a RecentThreadStates,
    requests: &'a BTreeSet<u64>,
    names: &'a Names,
    period: Period,
    lacks_pauses: bool,
}

impl Interval<'_> {
    /// While launches are not probed no pause is recorded, but a thread that waits launches nothing.
    fn with_waits_as_pauses(&self, mut launches: LaunchSpan, thread: u32) -> LaunchSpan {
        if self.lacks_pauses {
            let waits = self.states.waits(thread, launches.span);
            // A thread that is preempted has not chosen to pause.
            let waits = waits.filter(|(_, site)| site.activity != Activity::WaitingForCpu);
            let waits = waits.map(|(wait, _)| wait.clip(launches.span));
            launches.pauses.extend(waits.filter(|wait| wait.length() > 0));
        }
        launches
    }

    /// Whether `thread` spent most of `pause` waiting for work that another thread may hand to it.
    fn is_handover(&self, pause: Period, thread: u32) -> bool {
        let pause = pause.clip(self.period);
        let waits = self.states.waits(thread, pause).filter(|(_, site)| {
            matches!(site.activity, Activity::WaitingForLock | Activity::WaitingForStream)
        });
        let waited = waits.map(|(wait, _)| wait.clip(pause).length()).fold(0, u64::saturating_add);
        waited > pause.length() / 2
    }

    fn ends_with_request(&self, pause: Period) -> bool {
        let earliest = pause.start.max(pause.end.saturating_sub(REACTION_TIME));
        self.requests.range(earliest..).next().is_some_and(|&time| time <= pause.end)
    }

    fn explain(&self, pauses: &[Period], thread: u32) -> Vec<(Site, u64)> {
        let mut gaps = Gaps::default();
        let inside = pauses.iter().map(|pause| pause.clip(self.period));
        inside.filter(|pause| pause.length() > 0).for_each(|pause| gaps.push(pause));
        let states = self.states.explain(&gaps, thread, self.names).into_iter();
        states.filter_map(|state| Some((state.site?, state.time))).collect()
    }
}

impl LaunchHistory {
    fn close_interval(&mut self, interval: &Interval<'_>, main_thread: Option<u32>, limit: u64) {
        let open_spans = std::mem::take(&mut self.open_spans).into_iter();
        let bursts = open_spans.flat_map(|(thread, launches)| {
            interval.with_waits_as_pauses(launches, thread).bursts(thread)
        });
        let mut bursts = Vec::from_iter(bursts);
        bursts.sort_unstable();
        // By the thread that ends them.
        let mut short = BTreeMap::<u32, Vec<Period>>::new();
        for (burst, thread) in bursts.into_iter().filter(|(burst, _)| burst.start < limit) {
            let pause = Period { start: self.last_launch.unwrap_or(0), end: burst.start };
            if pause.length() > LONG_PAUSE && interval.is_handover(pause, thread) {
                self.handovers += 1;
                self.handovers_after_request += u64::from(interval.ends_with_request(pause));
            }
            if pause.length() >= MIN_LONG_PAUSE {
                self.add_current_pause(interval.explain(&[pause], thread));
                self.keep_long_pause(pause);
            } else if pause.length() > LONG_PAUSE {
                short.entry(thread).or_default().push(pause);
            }
            self.since_last_launch.clear();
            self.first_launch.get_or_insert(burst.start);
            if self.last_launch <= Some(burst.end.min(limit)) {
                self.last_launch = Some(burst.end.min(limit));
                self.launch_thread = Some(thread);
            }
        }
        self.add_to_sites(
            short.iter().flat_map(|(&thread, pauses)| interval.explain(pauses, thread)),
        );
        let open = Period { start: self.last_launch.unwrap_or(0), end: interval.period.end };
        if let Some(thread) =
            self.launch_thread.or(main_thread).filter(|_| open.length() > LONG_PAUSE)
        {
            self.add_current_pause(interval.explain(&[open], thread));
        }
    }

    fn add_current_pause(&mut self, states: Vec<(Site, u64)>) {
        for (site, time) in &states {
            let total = self.since_last_launch.entry(site.clone()).or_default();
            *total = total.saturating_add(*time);
        }
        self.add_to_sites(states.into_iter());
    }

    fn add_to_sites(&mut self, states: impl Iterator<Item = (Site, u64)>) {
        self.sites.update_all(states, |total, time| *total = total.saturating_add(time));
    }

    fn keep_long_pause(&mut self, period: Period) {
        if self.last_launch.is_none() {
            return;
        }
        self.longest_pause = self.longest_pause.max(period.length());
        let is_on_host = |(site, _): &(Site, u64)| site.activity != Activity::WaitingForGpu;
        let mut sites = Vec::from_iter(self.since_last_launch.drain(..).filter(is_on_host));
        let on_host = sites.iter().map(|&(_, time)| time).fold(0, u64::saturating_add);
        sites.sort_by_key(|&(_, time)| Reverse(time));
        sites.truncate(MAX_SITES_PER_PAUSE);
        self.long_pauses.extend((on_host >= MIN_LONG_PAUSE).then_some(LongPause {
            period,
            on_host,
            sites,
        }));
        if self.long_pauses.len() > 2 * MAX_LONG_PAUSES {
            self.long_pauses.sort_by_key(|pause| Reverse(pause.on_host));
            self.long_pauses.truncate(MAX_LONG_PAUSES);
        }
    }
}

impl LaunchSpan {
    /// The stretches between its pauses. One may be a single launch.
    fn bursts(mut self, thread: u32) -> Vec<(Period, u32)> {
        self.pauses.sort_unstable();
        let mut bursts = Vec::new();
        let mut start = self.span.start;
        for pause in self.pauses {
            bursts.extend(
                (pause.start >= start).then_some((Period { start, end: pause.start }, thread)),
            );
            start = start.max(pause.end);
        }
        bursts.push((Period { start, end: self.span.end }, thread));
        bursts
    }
}
