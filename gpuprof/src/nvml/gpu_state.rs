//! Turns the responses about one GPU into records.

use std::{collections::BTreeSet, fs};

use super::{
    failure::Failure,
    library::{GpuProcess, UtilizationSample},
    pids::{self, PidFilter},
};
use crate::{
    clock::Clock,
    recording::{Device, DeviceReading, Metric, ProcessReading, Record, Role},
};

/// The kernel's name for `nvidia-cuda-mps-server`.
const MPS_SERVER: &str = "nvidia-cuda-mps";

pub struct GpuState {
    pub device: Device,
    /// This round's readings.
    pub reading: DeviceReading,
    processes: Vec<ProcessReading>,
    published: Option<Device>,
    succeeded: BTreeSet<Metric>,
    used_bytes: Option<u64>,
    /// Its memory in use when its list of processes was last found empty.
    bytes_when_empty: Option<Option<u64>>,
    pids: PidFilter,
    clock: Clock,
}

impl GpuState {
    pub fn new(device: Device, clock: Clock) -> Self {
        Self {
            device,
            reading: DeviceReading::default(),
            processes: Vec::new(),
            published: None,
            succeeded: BTreeSet::new(),
            used_bytes: None,
            bytes_when_empty: None,
            pids: PidFilter::new(),
            clock,
        }
    }

    /// A new context shows in the memory, which is cheap to query.
    pub fn may_have_processes(&self) -> bool {
        self.bytes_when_empty != Some(self.latest_bytes())
    }

    fn latest_bytes(&self) -> Option<u64> {
        self.reading.used_bytes.or(self.used_bytes)
    }

    /// From now on only its MIG instances have readings.
    pub fn partition(&mut self) {
        self.device.is_partitioned = true;
        self.reading = DeviceReading::default();
        self.processes.clear();
    }

    pub fn succeeded(&mut self, metric: Metric) {
        if self.succeeded.insert(metric) {
            let gaps = self.device.gaps.iter_mut().filter(|gap| gap.metric() == metric);
            gaps.for_each(|gap| gap.is_partial = true);
        }
    }

    /// Keeps the first reason for each metric.
    pub fn failed(&mut self, metric: Metric, failure: Failure) {
        if self.device.gap(metric).is_none() {
            self.device.gaps.push(failure.gap(metric, self.succeeded.contains(&metric)));
            self.device.gaps.sort_by_key(|gap| gap.metric);
        }
    }

    pub fn clear_gaps(&mut self, is_cleared: impl Fn(Metric) -> bool) {
        self.device.gaps.retain(|gap| !is_cleared(gap.metric()));
    }

    pub fn add_activity(&mut self, sm: f32, tensor: Result<f32, Failure>) {
        self.reading.sm_percent = Some(sm);
        self.reading.tensor_percent = tensor.ok();
        match tensor {
            Ok(_) => self.succeeded(Metric::TensorActivity),
            Err(failure) => self.failed(Metric::TensorActivity, failure),
        }
    }

    pub fn add_processes(&mut self, role: Role, processes: Vec<GpuProcess>) {
        let time = self.clock.now();
        if role == Role::Compute {
            self.bytes_when_empty = processes.is_empty().then(|| self.latest_bytes());
            self.pids.start_listing();
            if !self.pids.lists_use_our_pids(&self.device.driver) {
                self.failed(Metric::Pids, pids::distrust_reason(&self.device.driver));
            } else if self.pids.is_in_container {
                self.failed(Metric::Outsiders, Failure::HiddenByContainer);
            }
        }
        self.device.serves_mps |= role == Role::MpsClient && !processes.is_empty();
        for GpuProcess { pid, bytes } in processes {
            let is_ours = self.pids.accept_listed(pid, &self.device.driver);
            let is_server = is_ours && role == Role::Compute && is_mps_server(pid) == Some(true);
            self.processes.push(ProcessReading {
                used_bytes: bytes,
                role: if is_server { Role::MpsServer } else { role }.into(),
                ..self.process_reading(pid, is_ours, time)
            });
        }
    }

    pub fn add_utilization(&mut self, samples: Vec<UtilizationSample>) {
        match self.pids.samples_use_our_pids(&self.device.driver) {
            true => self.succeeded(Metric::LoadByProcess),
            false => self.failed(Metric::LoadByProcess, pids::distrust_reason(&self.device.driver)),
        }
        for UtilizationSample { pid, percent, unix_microseconds } in samples {
            if percent > 100 {
                self.failed(Metric::LoadByProcess, Failure::Impossible);
            } else if percent > 0 {
                let is_ours = self.pids.accepts_sampled(pid, &self.device.driver);
                let mut reading = self.process_reading(
                    pid,
                    is_ours,
                    self.clock.at_unix(unix_microseconds * 1000),
                );
                if is_ours.then(|| is_mps_server(pid)).flatten().unwrap_or(self.device.serves_mps) {
                    reading.set_role(Role::MpsServer);
                    reading.clients_busy_percent = Some(percent);
                } else {
                    reading.busy_percent = Some(percent);
                }
                self.processes.push(reading);
            }
        }
    }

    fn process_reading(&self, pid: u32, is_ours: bool, time: u64) -> ProcessReading {
        let reading = ProcessReading { time, device: self.device.index, ..Default::default() };
        if is_ours {
            ProcessReading { pid, ..reading }
        } else {
            ProcessReading { host_pid: pid, ..reading }
        }
    }

    /// What is new since the last call.
    pub fn take_records(&mut self) -> Vec<Record> {
        let mut records = Vec::new();
        if self.published.as_ref() != Some(&self.device) {
            records.push(Record::Device(self.published.insert(self.device.clone()).clone()));
        }
        let time = self.clock.now();
        let device = self.device.index;
        self.used_bytes = self.latest_bytes();
        let reading = std::mem::take(&mut self.reading);
        if reading != DeviceReading::default() {
            records.push(Record::DeviceReading(DeviceReading { time, device, ..reading }));
        }
        records.extend(self.processes.drain(..).map(Record::ProcessReading));
        records
    }
}

/// `None` if the process cannot be seen.
fn is_mps_server(pid: u32) -> Option<bool> {
    fs::read(format!("/proc/{pid}/comm")).ok().map(|name| name.starts_with(MPS_SERVER.as_bytes()))
}
