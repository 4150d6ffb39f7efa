//! Turns the answers about one GPU into records.

use std::{collections::BTreeSet, fs};

use super::{
    failure::Failure,
    library::{Holder, abi::Share},
    pids::{self, Pids},
};
use crate::{
    clock::Clock,
    recording::{Device, DeviceReading, Metric, ProcessReading, Record, Role},
};

/// The kernel's name for `nvidia-cuda-mps-server`.
const MPS_SERVER: &str = "nvidia-cuda-mps";

pub struct Watched {
    pub device: Device,
    /// This round's answers.
    pub reading: DeviceReading,
    processes: Vec<ProcessReading>,
    published: Option<Device>,
    answered: BTreeSet<Metric>,
    used_bytes: Option<u64>,
    /// Its memory in use when its list of processes was last found empty.
    bytes_when_vacant: Option<Option<u64>>,
    pids: Pids,
    clock: Clock,
}

impl Watched {
    pub fn new(device: Device, clock: Clock) -> Self {
        Self {
            device,
            reading: DeviceReading::default(),
            processes: Vec::new(),
            published: None,
            answered: BTreeSet::new(),
            used_bytes: None,
            bytes_when_vacant: None,
            pids: Pids::new(),
            clock,
        }
    }

    /// A new context shows in the memory, which is cheap to ask for.
    pub fn may_have_processes(&self) -> bool {
        self.bytes_when_vacant != Some(self.latest_bytes())
    }

    fn latest_bytes(&self) -> Option<u64> {
        self.reading.used_bytes.or(self.used_bytes)
    }

    /// From now on its instances speak for it.
    pub fn partition(&mut self) {
        self.device.is_partitioned = true;
        self.reading = DeviceReading::default();
        self.processes.clear();
    }

    pub fn answered(&mut self, metric: Metric) {
        if self.answered.insert(metric) {
            let gaps = self.device.gaps.iter_mut().filter(|gap| gap.metric() == metric);
            gaps.for_each(|gap| gap.is_partial = true);
        }
    }

    /// Keeps the first reason for each metric.
    pub fn failed(&mut self, metric: Metric, failure: Failure) {
        if self.device.gap(metric).is_none() {
            self.device.gaps.push(failure.gap(metric, self.answered.contains(&metric)));
            self.device.gaps.sort_by_key(|gap| gap.metric);
        }
    }

    pub fn forgive(&mut self, is_void: impl Fn(Metric) -> bool) {
        self.device.gaps.retain(|gap| !is_void(gap.metric()));
    }

    pub fn add_activity(&mut self, sm: f32, tensor: Result<f32, Failure>) {
        (self.reading.sm_percent, self.reading.tensor_percent) = (Some(sm), tensor.ok());
        match tensor {
            Ok(_) => self.answered(Metric::TensorActivity),
            Err(failure) => self.failed(Metric::TensorActivity, failure),
        }
    }

    pub fn add_holders(&mut self, role: Role, holders: Vec<Holder>) {
        let time = self.clock.now();
        if role == Role::Compute {
            self.bytes_when_vacant = holders.is_empty().then(|| self.latest_bytes());
            self.pids.age();
            if !self.pids.lists_ours(&self.device.driver) {
                self.failed(Metric::Pids, pids::doubt(&self.device.driver));
            } else if self.pids.is_in_container {
                self.failed(Metric::Outsiders, Failure::HiddenByContainer);
            }
        }
        self.device.serves_mps |= role == Role::MpsClient && !holders.is_empty();
        for Holder { pid, bytes } in holders {
            let is_ours = self.pids.owns_listed(pid, &self.device.driver);
            let is_server = is_ours && role == Role::Compute && is_mps_server(pid) == Some(true);
            self.processes.push(ProcessReading {
                used_bytes: bytes,
                role: if is_server { Role::MpsServer } else { role }.into(),
                ..self.about(pid, is_ours, time)
            });
        }
    }

    pub fn add_shares(&mut self, shares: Vec<Share>) {
        match self.pids.credits_ours(&self.device.driver) {
            true => self.answered(Metric::LoadByProcess),
            false => self.failed(Metric::LoadByProcess, pids::doubt(&self.device.driver)),
        }
        for Share { pid, percent, unix_microseconds, .. } in shares {
            if percent > 100 {
                self.failed(Metric::LoadByProcess, Failure::Impossible);
            } else if percent > 0 {
                let is_ours = self.pids.owns_credited(pid, &self.device.driver);
                let mut reading =
                    self.about(pid, is_ours, self.clock.at_unix(unix_microseconds * 1000));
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

    fn about(&self, pid: u32, is_ours: bool, time: u64) -> ProcessReading {
        let (pid, host_pid) = if is_ours { (pid, 0) } else { (0, pid) };
        ProcessReading { time, device: self.device.index, pid, host_pid, ..Default::default() }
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
