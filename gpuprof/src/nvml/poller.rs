//! Puts the questions to the GPUs. Each fails, or hangs, alone.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    thread::sleep,
    time::{Duration, Instant},
};

use super::{
    caller::Caller,
    failure::{CHECK_DRIVER, Failure},
    library::{Gpu, Nvml},
    pids, platform,
    questions::{self, Answer, LISTING, Memo, QUESTIONS, Rhythm},
    ration::RateLimiter,
    task::{Ask, Task},
    watched::Watched,
};
use crate::{
    clock::Clock,
    problem::Problem,
    recording::{Device, Instance, Metric, Record},
};

/// Keeps the keys of MIG instances apart from the numbers of cards.
const KEYS_PER_CARD: u32 = 1000;

/// When calls are rationed, a GPU that may have processes is asked this many times as often.
const PREFERENCE: u32 = 8;

pub struct Poller {
    gpus: BTreeMap<u32, Watched>,
    tasks: Vec<Task>,
    caller: Caller,
    ration: RateLimiter,
    is_in_container: bool,
    clock: Clock,
    look_back: u64,
}

impl Poller {
    /// Load by process counts from `look_back` nanoseconds before the clock's start.
    pub fn start(clock: Clock, look_back: u64) -> Result<Self, Problem> {
        let (gpus, tasks, caller) = Default::default();
        let ration = RateLimiter::new();
        let is_in_container = pids::is_in_container();
        let mut poller = Self { gpus, tasks, caller, ration, is_in_container, clock, look_back };
        if let Some(file) = platform::jetson_load_file() {
            let gpu = poller.watch(Device { name: "Jetson".into(), ..Default::default() });
            platform::JETSON_LACKS
                .iter()
                .for_each(|&metric| gpu.failed(metric, platform::ON_JETSON));
            let load = move || {
                questions::reading(platform::jetson_busy_percent(file), |to, it| {
                    to.busy_percent = Some(it)
                })
            };
            poller.add_task(0, Metric::Load, Rhythm::Every(1), Box::new(load));
            return Ok(poller);
        }

        let nvml = Nvml::start()?;
        let count = nvml.card_count().map_err(Failure::problem)?;
        if count == 0 {
            return Err(Problem::new("NVML has nothing to read", "it finds no GPU", CHECK_DRIVER));
        }
        for index in 0..count.min(KEYS_PER_CARD) {
            poller.watch(Device { index, name: Device::UNNAMED.into(), ..Default::default() });
            poller.add_task(
                index,
                Metric::Access,
                Rhythm::Once,
                Box::new(move || nvml.card(index).map(Answer::Opened)),
            );
        }
        Ok(poller)
    }

    /// Takes up late answers, and asks each question that `is_due` or is still owed, while it `has_time`.
    pub fn round(&mut self, is_due: impl Fn(&Task) -> bool, has_time: impl Fn() -> bool) {
        // An answer can add tasks, which then belong to this round.
        let mut next = 0;
        while next < self.tasks.len() {
            self.collect(next);
            if is_due(&self.tasks[next]) {
                self.tasks[next].fall_due();
            }
            if !self.tasks[next].is_rationed() && has_time() {
                self.ask(next);
            }
            next += 1;
        }
        // A GPU's questions about processes stay together, as the later rest on the earlier.
        for indexes in self.rationed_by_urgency() {
            if !self.ration.is_spent() && has_time() {
                indexes.into_iter().for_each(|index| self.ask(index));
            }
        }
    }

    /// Asks what is `wanted` until each has answered or hung, or none has answered for `patience`.
    pub fn ask_once(&mut self, wanted: impl Fn(Metric) -> bool, patience: Duration) {
        let is_due = |task: &Task| task.is_new && wanted(task.metric);
        let mut answers = 0;
        let mut deadline = Instant::now() + patience;
        loop {
            self.round(is_due, || true);
            let so_far = self.tasks.iter().filter(|task| !task.is_new).count();
            if so_far > answers {
                (answers, deadline) = (so_far, Instant::now() + patience);
            }
            let is_open = |task: &Task| is_due(task) && !task.is_hung();
            if !self.tasks.iter().any(is_open) || Instant::now() >= deadline {
                return;
            }
            sleep(Duration::from_millis(10));
        }
    }

    /// Reports the questions that are still without their first answer.
    pub fn give_up(&mut self) {
        for task in self.tasks.iter().filter(|task| task.is_new) {
            let Some(gpu) = self.gpus.get_mut(&task.gpu) else { continue };
            if task.is_asking() || task.is_owed() && self.caller.has_overrun(gpu.device.card()) {
                gpu.failed(task.metric, Failure::NoAnswer);
            } else if task.is_owed() {
                gpu.failed(task.metric, Failure::NotAsked);
            }
        }
    }

    pub fn is_asking(&self) -> bool {
        self.tasks.iter().any(|task| task.is_asking() && !task.is_hung())
    }

    /// The longest that the ration is now holding back a question.
    pub fn rationing_delay(&self) -> Duration {
        let held = self.tasks.iter().filter(|task| task.is_rationed() && self.ration.is_spent());
        held.filter_map(Task::owed_since).min().map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Forgets the gaps in these metrics.
    pub fn forgive(&mut self, is_void: impl Fn(Metric) -> bool) {
        self.gpus.values_mut().for_each(|gpu| gpu.forgive(&is_void));
    }

    /// Not those that may yet turn out to be split by MIG, which voids their gaps.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        let is_known = |device: &&Device| {
            device.gap(Metric::Mig).is_some() || !self.awaits(device.index, Metric::Mig)
        };
        self.gpus.values().map(|gpu| &gpu.device).filter(is_known)
    }

    /// What is new since the last call.
    pub fn take_records(&mut self) -> Vec<Record> {
        self.gpus.values_mut().flat_map(Watched::take_records).collect()
    }

    /// The tasks that wait for the ration, by GPU. Those that have waited longest come first.
    fn rationed_by_urgency(&self) -> Vec<Vec<usize>> {
        let rationed = self.tasks.iter().enumerate().filter(|(_, task)| task.is_rationed());
        let owed = rationed.filter_map(|(index, task)| Some((task.owed_since()?, index, task.gpu)));
        let mut gpus = BTreeMap::<u32, (Duration, Vec<usize>)>::new();
        for (since, index, gpu) in BTreeSet::from_iter(owed) {
            let weight = if self.gpus[&gpu].may_have_processes() { PREFERENCE } else { 1 };
            gpus.entry(gpu).or_insert((since.elapsed() * weight, Vec::new())).1.push(index);
        }
        let mut gpus = Vec::from_iter(gpus.into_values());
        gpus.sort_by_key(|&(urgency, _)| Reverse(urgency));
        gpus.into_iter().map(|(_, indexes)| indexes).collect()
    }

    /// Asks a question if it is owed, and nothing stands in its way.
    fn ask(&mut self, index: usize) {
        let task = &self.tasks[index];
        let card = self.gpus[&task.gpu].device.card();
        let mut needs = questions::rests_on(task.metric, self.is_in_container).iter();
        if task.is_owed()
            && !self.caller.is_resting(card)
            && !needs.any(|&metric| self.awaits(task.gpu, metric))
        {
            self.tasks[index].ask(&mut self.caller, card);
            self.collect(index);
        }
    }

    fn awaits(&self, gpu: u32, metric: Metric) -> bool {
        self.tasks.iter().any(|task| (task.gpu, task.metric) == (gpu, metric) && task.is_awaited())
    }

    fn collect(&mut self, index: usize) {
        let task = &mut self.tasks[index];
        let Some(gpu) = self.gpus.get_mut(&task.gpu) else { return };
        let key = task.gpu;
        let metric = task.metric;
        let is_rationed = task.is_rationed();
        let Some((answer, length)) = task.take_answer() else {
            return if task.is_hung() {
                gpu.failed(metric, Failure::NoAnswer)
            };
        };
        self.caller.heard_from(gpu.device.card());
        if is_rationed {
            self.ration.spend(length);
        }
        gpu.forgive(|late| task.rhythm == Rhythm::Once && late == metric);

        match answer {
            Err(failure) => return gpu.failed(metric, failure),
            Ok(Answer::TooEarly | Answer::Instances(None)) => return,
            Ok(Answer::Opened(card)) => return self.add_questions(key, card),
            Ok(Answer::Instances(Some(instances))) => return self.partition(key, instances),
            Ok(Answer::Fact(put)) => put(&mut gpu.device),
            Ok(Answer::Reading(put)) => put(&mut gpu.reading),
            Ok(Answer::Activity { sm, tensor }) => gpu.add_activity(sm, tensor),
            Ok(Answer::Holders(role, holders)) => gpu.add_holders(role, holders),
            Ok(Answer::Shares(shares)) => return gpu.add_shares(shares),
        }
        gpu.answered(metric);
    }

    fn watch(&mut self, device: Device) -> &mut Watched {
        self.gpus.entry(device.index).or_insert(Watched::new(device, self.clock))
    }

    fn add_task(&mut self, gpu: u32, metric: Metric, rhythm: Rhythm, ask: Ask) {
        self.tasks.push(Task::new(gpu, metric, rhythm, ask));
    }

    fn add_questions(&mut self, key: u32, gpu: Gpu) {
        for (metric, rhythm, ask) in QUESTIONS {
            // In a container, it takes a fresh list to tell whose a sample is.
            let needs_list = metric == Metric::LoadByProcess && self.is_in_container;
            let mut memo = Memo::new(self.clock, self.look_back);
            self.add_task(
                key,
                metric,
                if needs_list { LISTING } else { rhythm },
                Box::new(move || ask(gpu, &mut memo)),
            );
        }
    }

    /// Each instance is a GPU of its own, since a job on one has nothing to do with the others.
    fn partition(&mut self, card: u32, instances: Vec<(u32, Gpu)>) {
        let Some(whole) = self.gpus.get_mut(&card) else { return };
        whole.partition();
        for task in
            self.tasks.iter_mut().filter(|task| task.gpu == card && task.rhythm != Rhythm::Once)
        {
            task.cancel();
            whole.forgive(|metric| metric == task.metric);
        }
        for (slot, gpu) in instances {
            let index = (card + 1) * KEYS_PER_CARD + slot;
            let instance = Some(Instance { card, slot });
            self.watch(Device {
                index,
                instance,
                name: Device::UNNAMED.into(),
                ..Default::default()
            });
            self.add_questions(index, gpu);
        }
    }
}
