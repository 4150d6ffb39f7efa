//! Estimates whose work kept each GPU busy, and what the job was doing while it idled.
//!
//! NVML says only how busy a GPU lately was, and roughly for which process. Each interval's busy
//! time is shared among processes as NVML says. A launch says nothing of its kernel's length, so
//! within a process the time stays on the common caller of all the launches that may have been
//! running, except for what waits prove to belong further down. Each frame's time is a lower bound.
//!
//! - A wait for an event ends no phase, since the recording does not say where the event stands. Nor
//!   does a wait for one stream end another's work.
//! - One line that waits for several phases in turn leaves their time on their caller.
//! - Where NVML's period is over 1/6 s, up to two periods at each change of phase can go to the later one.
//! - Idle time goes to what the launching threads were doing, or before the first launch the main
//!   threads. So a line that alternates quickly with the true cause gets some of it.

mod busy;
mod caller;
mod condition;
mod device;
mod evidence;
mod idle;
mod lag;
mod phases;
mod queue;
mod syncs;

use std::collections::{BTreeMap, BTreeSet};

pub use device::Gpu;
use evidence::{Evidence, FAR, Loads};
pub use queue::QUEUE_DEPTH;
use queue::Queue;

use super::{names::Names, period::Period, selection::SelectedKeys, series::Scope};
use crate::recording::{Activity, ProcessReading, Record};

#[derive(Default)]
pub struct Estimator {
    /// By NVML's index.
    pub gpus: BTreeMap<u32, Gpu>,
    pub scope: Scope,
    /// Whether idle time is only added up, and not attributed to stacks.
    pub skips_idle_stacks: bool,
    evidence: Evidence,
    /// The keys of processes and their contexts whose GPUs are not known yet.
    contexts: BTreeSet<(u32, u32)>,
}

impl Estimator {
    pub fn add(&mut self, record: &Record, names: &Names) {
        let evidence = &mut self.evidence;
        match record {
            Record::Segment(segment) => evidence.start = evidence.start.or(Some(segment.start)),
            Record::Device(device) => self.gpu(device.index).device = device.clone(),
            Record::Context(context) if context.what.status == 0 => {
                self.contexts.insert((context.what.process, context.what.key));
            }
            Record::Operation(operation) => {
                self.gpu(operation.what.device).users.insert(operation.what.process);
            }
            Record::DeviceReading(reading) => {
                let window = self.scope.window;
                self.gpu(reading.device).read(reading, window);
            }
            Record::ProcessReading(reading) => self.add_process_reading(reading, names),
            Record::Sum(sum) if sum.site.activity.is_state() => {
                if !self.skips_idle_stacks {
                    evidence.threads.add_sum(sum);
                }
                if sum.site.activity == Activity::WaitingForGpu {
                    evidence.queue_of(sum.site.thread, names).waited(&sum.site, sum.last);
                }
            }
            Record::Sum(sum) if Queue::is_changed_by(sum) => {
                evidence.queue_of(sum.site.thread, names).called(sum);
            }
            Record::Wait(wait) => {
                if !self.skips_idle_stacks {
                    evidence.threads.add_wait(wait);
                }
                if let (Activity::WaitingForGpu, Some(end)) = (wait.site.activity, wait.end) {
                    let period = Period { start: wait.start, end };
                    evidence.queue_of(wait.site.thread, names).waited_long(&wait.site, period);
                }
            }
            Record::Checkpoint(checkpoint) => {
                self.settle(checkpoint.time.saturating_sub(FAR), names)
            }
            _ => {}
        }
    }

    pub fn finish(&mut self, names: &Names) {
        self.settle(u64::MAX, names);
        let mut candidates = self.gpus.values_mut().filter(|gpu| !gpu.busy_for.is_empty());
        if let (Some(only), None) = (candidates.next(), candidates.next()) {
            only.is_presumed = !self.evidence.job_was_named;
        }
        // As on a Jetson without eBPF, where neither NVML nor a launch ties the job to its GPU.
        if let [only] = &mut Vec::from_iter(self.gpus.values_mut())[..]
            && only.device.may_hide_our_processes()
            && only.observed() > 0
        {
            only.is_presumed |= names.processes.values().any(|process| process.has_driver);
        }
    }

    /// Returns whether it merged any stacks.
    pub fn prune(&mut self) -> bool {
        self.gpus.values_mut().fold(false, |has_merged, gpu| gpu.estimate.prune() | has_merged)
    }

    pub fn retain(&mut self, selected: &SelectedKeys) {
        for gpu in self.gpus.values_mut() {
            gpu.estimate.replace(|share| selected.replacement(share));
            gpu.keep_users(|key| selected.processes.contains(key));
        }
    }

    fn gpu(&mut self, index: u32) -> &mut Gpu {
        self.gpus.entry(index).or_insert_with(|| Gpu::new(self.scope))
    }

    fn add_process_reading(&mut self, reading: &ProcessReading, names: &Names) {
        let is_inside = self.scope.window.contains(reading.time);
        let gpu = self.gpu(reading.device);
        gpu.process_readings.push(reading.clone());
        let Some(key) = names.process_of_reading(reading) else {
            if is_inside {
                let most = gpu.outsiders.entry(reading.pid).or_default();
                *most = reading.used_bytes.unwrap_or(0).max(*most);
            }
            return;
        };
        gpu.users.insert(key);
        *gpu.reported_loads.entry(key).or_default() += u64::from(reading.busy_percent.unwrap_or(0));
        if let Some(bytes) = reading.used_bytes.filter(|_| is_inside) {
            gpu.add_job_bytes(reading.time, key, bytes);
        }
        self.evidence.job_was_named = true;
        self.evidence.job_had_load |= reading.busy_percent.is_some();
    }

    /// Attributes the intervals that end by `time`, and forgets what only they needed.
    fn settle(&mut self, time: u64, names: &Names) {
        let horizon = time.saturating_sub(2 * FAR);
        // A context shows that its process uses a GPU, whatever NVML calls that process.
        self.contexts.retain(|&(process, key)| {
            let Some(device) = names.device_of(process, (key, None)) else {
                return true;
            };
            let new = || Gpu::new(self.scope);
            self.gpus.entry(device.index).or_insert_with(new).users.insert(process);
            false
        });
        for (&process, queue) in &mut self.evidence.queues {
            let mut used = Vec::from_iter(self.gpus.values().filter(|gpu| gpu.is_used_by(process)));
            if used.is_empty() {
                used.extend(self.gpus.values());
            }
            let gpu_of = |context| self.gpus.get(&names.device_of(process, (context, None))?.index);
            queue.update(gpu_of, &used);
        }
        for gpu in self.gpus.values_mut() {
            let mut loads = Loads::new();
            while let Some((interval, percent)) =
                gpu.pending.pop_front_if(|next| next.0.end <= time)
            {
                let length = interval.end - interval.start;
                let busy = length * u64::from(percent) / 100;
                if busy > 0 {
                    self.evidence.attribute_busy(gpu, interval, busy, &mut loads, names);
                }
                if busy < length {
                    self.evidence.attribute_idle(gpu, interval, length - busy, names);
                }
            }
            self.evidence.charge_loads(gpu, loads);
            while gpu.idle_readings.pop_front_if(|reading| reading.time < horizon).is_some() {}
            gpu.process_readings.retain(|reading| reading.time >= horizon);
        }
        self.evidence.threads.forget_before(horizon);
        self.evidence.queues.retain(|key, queue| {
            queue.forget_before(horizon);
            names
                .processes
                .get(key)
                .and_then(|process| process.end)
                .is_none_or(|end| end >= horizon)
        });
    }
}
