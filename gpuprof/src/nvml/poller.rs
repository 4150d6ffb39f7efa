//! Runs the queries on all GPUs. One that fails or hangs does not affect the others.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    thread::sleep,
    time::{Duration, Instant},
};

use super::{
    failure::{CHECK_DRIVER, Failure},
    gpu_state::GpuState,
    library::{Gpu, Library},
    pids, platform,
    queries::{self, PROCESS_LIST_SCHEDULE, QUERIES, QueryState, Response, Schedule},
    rate_limiter::RateLimiter,
    runner::CallRunner,
    scheduled_query::{QueryFn, ScheduledQuery},
};
use crate::{
    clock::Clock,
    problem::Problem,
    recording::{Device, Instance, Metric, Record},
};

/// Keeps the keys of MIG instances apart from the numbers of cards.
const KEYS_PER_CARD: u32 = 1000;

/// Under the rate limit, a GPU that may have processes is queried this many times as often.
const BUSY_GPU_WEIGHT: u32 = 8;

pub struct Poller {
    gpus: BTreeMap<u32, GpuState>,
    queries: Vec<ScheduledQuery>,
    runner: CallRunner,
    rate_limiter: RateLimiter,
    is_in_container: bool,
    clock: Clock,
    look_back: u64,
}

impl Poller {
    /// Load by process counts from `look_back` nanoseconds before the clock's start.
    pub fn start(clock: Clock, look_back: u64) -> Result<Self, Problem> {
        let mut poller = Self {
            gpus: BTreeMap::new(),
            queries: Vec::new(),
            runner: CallRunner::default(),
            rate_limiter: RateLimiter::new(),
            is_in_container: pids::is_in_container(),
            clock,
            look_back,
        };
        if let Some(file) = platform::jetson_load_file() {
            let gpu = poller.add_gpu(Device { name: "Jetson".into(), ..Default::default() });
            platform::MISSING_ON_JETSON
                .iter()
                .for_each(|&metric| gpu.failed(metric, platform::ON_JETSON));
            let load = move || {
                queries::reading(platform::jetson_busy_percent(file), |reading, percent| {
                    reading.busy_percent = Some(percent)
                })
            };
            poller.add_query(0, Metric::Load, Schedule::Every(1), Box::new(load));
            return Ok(poller);
        }

        let nvml = Library::init()?;
        let count = nvml.card_count().map_err(Failure::problem)?;
        if count == 0 {
            return Err(Problem::new("NVML has nothing to read", "it finds no GPU", CHECK_DRIVER));
        }
        for index in 0..count.min(KEYS_PER_CARD) {
            poller.add_gpu(Device { index, name: Device::UNNAMED.into(), ..Default::default() });
            poller.add_query(
                index,
                Metric::Access,
                Schedule::Once,
                Box::new(move || nvml.open_card(index).map(Response::Opened)),
            );
        }
        Ok(poller)
    }

    /// Collects late responses, and runs each query that `is_due` or still was, while it
    /// `has_time`.
    pub fn round(&mut self, is_due: impl Fn(&ScheduledQuery) -> bool, has_time: impl Fn() -> bool) {
        // A response can add queries, which then belong to this round.
        let mut next = 0;
        while next < self.queries.len() {
            self.collect(next);
            if is_due(&self.queries[next]) {
                self.queries[next].mark_due();
            }
            if !self.queries[next].is_rate_limited() && has_time() {
                self.run_if_ready(next);
            }
            next += 1;
        }
        // A GPU's process queries stay together, since the later depend on the earlier.
        for indexes in self.rate_limited_by_priority() {
            if !self.rate_limiter.is_exhausted() && has_time() {
                indexes.into_iter().for_each(|index| self.run_if_ready(index));
            }
        }
    }

    /// Runs the `wanted` queries until each has returned or hung, or none has returned for
    /// `timeout`.
    pub fn query_once(&mut self, wanted: impl Fn(Metric) -> bool, timeout: Duration) {
        let is_due = |query: &ScheduledQuery| query.is_new && wanted(query.metric);
        let mut responses = 0;
        let mut deadline = Instant::now() + timeout;
        loop {
            self.round(is_due, || true);
            let so_far = self.queries.iter().filter(|query| !query.is_new).count();
            if so_far > responses {
                responses = so_far;
                deadline = Instant::now() + timeout;
            }
            let is_pending = |query: &ScheduledQuery| is_due(query) && !query.is_hung();
            if !self.queries.iter().any(is_pending) || Instant::now() >= deadline {
                return;
            }
            sleep(Duration::from_millis(10));
        }
    }

    /// Records a gap for each query that has never returned.
    pub fn report_unanswered(&mut self) {
        for query in self.queries.iter().filter(|query| query.is_new) {
            let Some(gpu) = self.gpus.get_mut(&query.gpu) else { continue };
            if query.is_running() || query.is_due() && self.runner.has_timed_out(gpu.device.card())
            {
                gpu.failed(query.metric, Failure::TimedOut);
            } else if query.is_due() {
                gpu.failed(query.metric, Failure::NotQueried);
            }
        }
    }

    pub fn is_running(&self) -> bool {
        self.queries.iter().any(|query| query.is_running() && !query.is_hung())
    }

    /// The longest that the rate limit is now holding back a query.
    pub fn rate_limit_delay(&self) -> Duration {
        let held = self
            .queries
            .iter()
            .filter(|query| query.is_rate_limited() && self.rate_limiter.is_exhausted());
        held.filter_map(ScheduledQuery::due_since)
            .min()
            .map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Forgets the gaps in these metrics.
    pub fn clear_gaps(&mut self, is_cleared: impl Fn(Metric) -> bool) {
        self.gpus.values_mut().for_each(|gpu| gpu.clear_gaps(&is_cleared));
    }

    /// Not those that may yet turn out to be split by MIG, which clears their gaps.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        let is_known = |device: &&Device| {
            device.gap(Metric::Mig).is_some() || !self.is_waiting_for(device.index, Metric::Mig)
        };
        self.gpus.values().map(|gpu| &gpu.device).filter(is_known)
    }

    /// What is new since the last call.
    pub fn take_records(&mut self) -> Vec<Record> {
        self.gpus.values_mut().flat_map(GpuState::take_records).collect()
    }

    /// The queries that wait for the rate limit, by GPU. Those that have waited longest come first.
    fn rate_limited_by_priority(&self) -> Vec<Vec<usize>> {
        let limited = self.queries.iter().enumerate().filter(|(_, query)| query.is_rate_limited());
        let due = limited.filter_map(|(index, query)| Some((query.due_since()?, index, query.gpu)));
        let mut gpus = BTreeMap::<u32, (Duration, Vec<usize>)>::new();
        for (since, index, gpu) in BTreeSet::from_iter(due) {
            let weight = if self.gpus[&gpu].may_have_processes() { BUSY_GPU_WEIGHT } else { 1 };
            gpus.entry(gpu).or_insert((since.elapsed() * weight, Vec::new())).1.push(index);
        }
        let mut gpus = Vec::from_iter(gpus.into_values());
        gpus.sort_by_key(|&(priority, _)| Reverse(priority));
        gpus.into_iter().map(|(_, indexes)| indexes).collect()
    }

    /// Runs a query if it is due, its card is not backing off, and its dependencies are met.
    fn run_if_ready(&mut self, index: usize) {
        let query = &self.queries[index];
        let card = self.gpus[&query.gpu].device.card();
        let mut dependencies = queries::dependencies(query.metric, self.is_in_container).iter();
        if query.is_due()
            && !self.runner.is_backing_off(card)
            && !dependencies.any(|&metric| self.is_waiting_for(query.gpu, metric))
        {
            self.queries[index].run(&mut self.runner, card);
            self.collect(index);
        }
    }

    fn is_waiting_for(&self, gpu: u32, metric: Metric) -> bool {
        self.queries
            .iter()
            .any(|query| (query.gpu, query.metric) == (gpu, metric) && query.blocks_dependents())
    }

    fn collect(&mut self, index: usize) {
        let query = &mut self.queries[index];
        let Some(gpu) = self.gpus.get_mut(&query.gpu) else { return };
        let key = query.gpu;
        let metric = query.metric;
        let is_rate_limited = query.is_rate_limited();
        let Some((response, duration)) = query.take_response() else {
            return if query.is_hung() {
                gpu.failed(metric, Failure::TimedOut)
            };
        };
        self.runner.reset_backoff(gpu.device.card());
        if is_rate_limited {
            self.rate_limiter.charge(duration);
        }
        gpu.clear_gaps(|late| query.schedule == Schedule::Once && late == metric);

        match response {
            Err(failure) => return gpu.failed(metric, failure),
            Ok(Response::TooEarly | Response::MigInstances(None)) => return,
            Ok(Response::Opened(card)) => return self.add_all_queries(key, card),
            Ok(Response::MigInstances(Some(instances))) => return self.partition(key, instances),
            Ok(Response::Property(store)) => store(&mut gpu.device),
            Ok(Response::Reading(store)) => store(&mut gpu.reading),
            Ok(Response::Activity { sm, tensor }) => gpu.add_activity(sm, tensor),
            Ok(Response::Processes(role, processes)) => gpu.add_processes(role, processes),
            Ok(Response::Utilization(samples)) => return gpu.add_utilization(samples),
        }
        gpu.succeeded(metric);
    }

    fn add_gpu(&mut self, device: Device) -> &mut GpuState {
        self.gpus.entry(device.index).or_insert(GpuState::new(device, self.clock))
    }

    fn add_query(&mut self, gpu: u32, metric: Metric, schedule: Schedule, run: QueryFn) {
        self.queries.push(ScheduledQuery::new(gpu, metric, schedule, run));
    }

    fn add_all_queries(&mut self, key: u32, gpu: Gpu) {
        for (metric, schedule, run) in QUERIES {
            // In a container, a sample's PID is only trusted if a fresh process list has it.
            let needs_list = metric == Metric::LoadByProcess && self.is_in_container;
            let mut state = QueryState::new(self.clock, self.look_back);
            self.add_query(
                key,
                metric,
                if needs_list { PROCESS_LIST_SCHEDULE } else { schedule },
                Box::new(move || run(gpu, &mut state)),
            );
        }
    }

    /// Each instance is a GPU of its own, since a job on one has nothing to do with the others.
    fn partition(&mut self, card: u32, instances: Vec<(u32, Gpu)>) {
        let Some(whole_card) = self.gpus.get_mut(&card) else { return };
        whole_card.partition();
        for query in self
            .queries
            .iter_mut()
            .filter(|query| query.gpu == card && query.schedule != Schedule::Once)
        {
            query.cancel();
            whole_card.clear_gaps(|metric| metric == query.metric);
        }
        for (slot, gpu) in instances {
            let index = (card + 1) * KEYS_PER_CARD + slot;
            let instance = Some(Instance { card, slot });
            self.add_gpu(Device {
                index,
                instance,
                name: Device::UNNAMED.into(),
                ..Default::default()
            });
            self.add_all_queries(index, gpu);
        }
    }
}
