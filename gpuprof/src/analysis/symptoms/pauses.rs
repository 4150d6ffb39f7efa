//! When each process launched nothing, and what it did instead.
//!
//! A thread's pause is not its process's: PyTorch's main thread rests while another runs `backward`.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    analysis::{
        doings::{Gaps, RecentThreadStates},
        names::Names,
        period::Period,
        prune,
        table::Table,
    },
    frameworks::servers,
    recording::{Activity, Checkpoint, LONG_PAUSE, MILLISECOND, Record, Site},
};

/// Shorter pauses are only added up.
const SINGLED_OUT: u64 = 30 * MILLISECOND;
const MOST_SINGLED_OUT: usize = 200;
const SITES_OF_EACH: usize = 16;
/// A launch this soon after a listener has woken may be for a request.
const REACTION_TIME: u64 = 50 * MILLISECOND;

/// One between two launches.
pub struct LongPause {
    pub period: Period,
    /// The time in it that was not spent waiting for the GPU.
    pub on_host: u64,
    /// Where, longest first.
    pub sites: Vec<(Site, u64)>,
}

/// One process's launching.
#[derive(Default)]
pub struct Pacing {
    /// What it did in all pauses over [`LONG_PAUSE`], also before the first launch and after the last.
    pub sites: Table<Site, u64>,
    /// The same, since the last launch.
    pub lately: Table<Site, u64>,
    pub long: Vec<LongPause>,
    /// Of those between two launches, waits for the GPU included.
    pub longest: u64,
    pub first_launch: Option<u64>,
    pub last_launch: Option<u64>,
    /// The thread that made that one.
    pub feeder: Option<u32>,
    /// How many pauses it spent mostly on a lock or a stream,
    pub handovers: u64,
    /// and how many of those ended just after a thread of the job had heard from a client.
    pub prompted: u64,
    /// By thread, since the last checkpoint.
    bouts: BTreeMap<u32, Bout>,
}

/// From a thread's first launch to its last.
struct Bout {
    span: Period,
    pauses: Vec<Period>,
}

#[derive(Default)]
pub struct Pauses {
    /// By key.
    pub processes: BTreeMap<u32, Pacing>,
    living: BTreeSet<u32>,
    doings: RecentThreadStates,
    /// When threads have lately woken from a wait for a client.
    requests: BTreeSet<u64>,
    settled: u64,
}

impl Pauses {
    pub(super) fn add(&mut self, record: &Record, window: Period, names: &Names) {
        match record {
            Record::Process(process) => drop(self.living.replace(process.key)),
            Record::Sum(sum) if sum.site.activity.is_state() => self.doings.add_sum(sum),
            Record::Wait(wait) => {
                self.doings.add_wait(wait);
                self.requests.extend(wait.end.filter(|&end| {
                    servers::may_bring_request(&wait.site, end.saturating_sub(wait.start))
                }));
            }
            Record::Sum(sum) if sum.site.activity == Activity::Launch && sum.detail.status == 0 => {
                self.launched(sum.site.thread, Period { start: sum.first, end: sum.last }, names);
            }
            Record::Pause(pause) => {
                if let Some(bout) = self.launched(pause.thread, Period::instant(pause.end), names) {
                    bout.pauses.push(Period { start: pause.start, end: pause.end });
                }
            }
            Record::Checkpoint(checkpoint) => self.settle(checkpoint, window, names),
            _ => {}
        }
    }

    pub(in crate::analysis) fn prune(&mut self) {
        let tables = self.processes.values_mut().flat_map(|it| [&mut it.sites, &mut it.lately]);
        for table in tables {
            for (site, time) in
                prune::take_lightest(&mut **table, |it| it.stack.depth(), |&time| time)
            {
                let total = table.entry(Site { stack: prune::lump(), ..site }).or_default();
                *total = total.saturating_add(time);
            }
        }
    }

    fn launched(&mut self, thread: u32, span: Period, names: &Names) -> Option<&mut Bout> {
        let pacing = self.processes.entry(names.threads.get(&thread)?.process).or_default();
        let bout = pacing.bouts.entry(thread).or_insert(Bout { span, pauses: Vec::new() });
        bout.span =
            Period { start: bout.span.start.min(span.start), end: bout.span.end.max(span.end) };
        Some(bout)
    }

    fn settle(&mut self, checkpoint: &Checkpoint, window: Period, names: &Names) {
        let time = checkpoint.time;
        let batch = Period { start: self.settled, end: time }.clip(window);
        self.doings.sort();
        self.living.retain(|&key| {
            let Some(process) = names.processes.get(&key) else { return false };
            let life = Period { start: process.start, end: process.end.unwrap_or(u64::MAX) };
            let scene = Scene {
                doings: &self.doings,
                requests: &self.requests,
                names,
                period: life.clip(batch),
                lacks_pauses: checkpoint.has_unprobed_launches(),
            };
            let pacing = self.processes.entry(key).or_default();
            pacing.settle(&scene, names.main_thread(key), window.end);
            if process.end.is_some() && pacing.feeder.is_none() && !process.has_driver {
                self.processes.remove(&key);
            }
            process.end.is_none()
        });
        self.doings.forget_before(time);
        self.requests = self.requests.split_off(&time.saturating_sub(REACTION_TIME));
        self.settled = self.settled.max(time);
    }
}

/// What threads did in `period`.
struct Scene<'a> {
    doings: &'a RecentThreadStates,
    requests: &'a BTreeSet<u64>,
    names: &'a Names,
    period: Period,
    lacks_pauses: bool,
}

impl Scene<'_> {
    /// Between windows no pause is recorded, but a thread that waits launches nothing.
    fn with_waits_as_pauses(&self, mut bout: Bout, thread: u32) -> Bout {
        if self.lacks_pauses {
            let waits = self.doings.waits(thread, bout.span);
            // A thread that is preempted has not chosen to pause.
            let waits = waits.filter(|(_, site)| site.activity != Activity::WaitingForCpu);
            let waits = waits.map(|(wait, _)| wait.clip(bout.span));
            bout.pauses.extend(waits.filter(|wait| wait.length() > 0));
        }
        bout
    }

    /// Whether `thread` spent most of `pause` waiting for what another may hand it.
    fn is_handover(&self, pause: Period, thread: u32) -> bool {
        let pause = pause.clip(self.period);
        let waits = self.doings.waits(thread, pause).filter(|(_, site)| {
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
        let doings = self.doings.explain(&gaps, thread, self.names).into_iter();
        doings.filter_map(|doing| Some((doing.site?, doing.time))).collect()
    }
}

impl Pacing {
    fn settle(&mut self, scene: &Scene<'_>, main_thread: Option<u32>, limit: u64) {
        let bouts = std::mem::take(&mut self.bouts).into_iter();
        let runs =
            bouts.flat_map(|(thread, bout)| scene.with_waits_as_pauses(bout, thread).runs(thread));
        let mut runs = Vec::from_iter(runs);
        runs.sort_unstable();
        // By the thread that ends them.
        let mut short = BTreeMap::<u32, Vec<Period>>::new();
        for (run, thread) in runs.into_iter().filter(|(run, _)| run.start < limit) {
            let pause = Period { start: self.last_launch.unwrap_or(0), end: run.start };
            if pause.length() > LONG_PAUSE && scene.is_handover(pause, thread) {
                self.handovers += 1;
                self.prompted += u64::from(scene.ends_with_request(pause));
            }
            if pause.length() >= SINGLED_OUT {
                self.spend(scene.explain(&[pause], thread));
                self.single_out(pause);
            } else if pause.length() > LONG_PAUSE {
                short.entry(thread).or_default().push(pause);
            }
            self.lately.clear();
            self.first_launch.get_or_insert(run.start);
            if self.last_launch <= Some(run.end.min(limit)) {
                (self.last_launch, self.feeder) = (Some(run.end.min(limit)), Some(thread));
            }
        }
        self.add_to_sites(short.iter().flat_map(|(&thread, pauses)| scene.explain(pauses, thread)));
        let open = Period { start: self.last_launch.unwrap_or(0), end: scene.period.end };
        if let Some(thread) = self.feeder.or(main_thread).filter(|_| open.length() > LONG_PAUSE) {
            self.spend(scene.explain(&[open], thread));
        }
    }

    fn spend(&mut self, doings: Vec<(Site, u64)>) {
        for (site, time) in &doings {
            let total = self.lately.entry(site.clone()).or_default();
            *total = total.saturating_add(*time);
        }
        self.add_to_sites(doings.into_iter());
    }

    fn add_to_sites(&mut self, doings: impl Iterator<Item = (Site, u64)>) {
        self.sites.update_all(doings, |total, time| *total = total.saturating_add(time));
    }

    fn single_out(&mut self, period: Period) {
        if self.last_launch.is_none() {
            return;
        }
        self.longest = self.longest.max(period.length());
        let is_on_host = |(site, _): &(Site, u64)| site.activity != Activity::WaitingForGpu;
        let mut sites = Vec::from_iter(self.lately.drain(..).filter(is_on_host));
        let on_host = sites.iter().map(|&(_, time)| time).fold(0, u64::saturating_add);
        sites.sort_by_key(|&(_, time)| Reverse(time));
        sites.truncate(SITES_OF_EACH);
        self.long.extend((on_host >= SINGLED_OUT).then_some(LongPause { period, on_host, sites }));
        if self.long.len() > 2 * MOST_SINGLED_OUT {
            self.long.sort_by_key(|pause| Reverse(pause.on_host));
            self.long.truncate(MOST_SINGLED_OUT);
        }
    }
}

impl Bout {
    /// The stretches between its pauses. One may be a single launch.
    fn runs(mut self, thread: u32) -> Vec<(Period, u32)> {
        self.pauses.sort_unstable();
        let mut runs = Vec::new();
        let mut start = self.span.start;
        for pause in self.pauses {
            runs.extend(
                (pause.start >= start).then_some((Period { start, end: pause.start }, thread)),
            );
            start = start.max(pause.end);
        }
        runs.push((Period { start, end: self.span.end }, thread));
        runs
    }
}
