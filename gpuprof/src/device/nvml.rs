//! The polling thread. Each metric fails alone, and says so once.

use std::{
    collections::HashSet,
    sync::mpsc::{Receiver, RecvTimeoutError, Sender},
    time::Duration,
};

use nvml_wrapper::{Nvml, enums::device::UsedGpuMemory, error::NvmlError};

use crate::{
    clock::Clock,
    recording::{Device, DeviceReading, ProcessReading, Record, Topic},
};

const PERIOD: Duration = Duration::from_millis(100);
/// The per-process calls hold the driver's global lock for milliseconds, which stalls the job.
/// So they are made only once in this many periods.
const SHARES_EVERY: u64 = 5;
const LIST_EVERY: u64 = 10;

/// Sends readings until `stop` is closed.
pub fn poll(clock: Clock, output: Sender<Record>, stop: Receiver<()>) {
    let mut reporter = Reporter { output, clock, failed: HashSet::new() };
    let nvml = match Nvml::init() {
        Ok(nvml) => nvml,
        Err(error) => return reporter.send(Record::note(Topic::NoDevices, why_not(&error))),
    };
    let mut gpus = match nvml.device_count() {
        Ok(0) => return reporter.send(Record::note(Topic::NoDevices, "NVML finds no GPU".into())),
        Ok(count) => Vec::from_iter((0..count).filter_map(|n| Gpu::open(&nvml, n, &mut reporter))),
        Err(error) => return reporter.send(Record::note(Topic::NoDevices, why_not(&error))),
    };

    let mut is_last = false;
    for round in 0.. {
        for gpu in &mut gpus {
            gpu.read(&mut reporter);
            if is_last || round % SHARES_EVERY == 0 {
                gpu.read_shares(&mut reporter);
            }
            if is_last || round % LIST_EVERY == 0 {
                gpu.list_processes(&mut reporter);
            }
        }
        if is_last {
            break;
        }
        is_last = stop.recv_timeout(PERIOD) != Err(RecvTimeoutError::Timeout);
    }
    // Shutting NVML down can be slow, and nobody should wait for it.
    drop(reporter);
}

fn why_not(error: &NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(_) => {
            "libnvidia-ml.so.1 cannot be loaded; install NVIDIA's driver, or give the container its GPUs"
                .into()
        }
        _ => format!("NVML cannot start ({error}); check that nvidia-smi works"),
    }
}

struct Reporter {
    output: Sender<Record>,
    clock: Clock,
    failed: HashSet<(u32, &'static str)>,
}

impl Reporter {
    fn send(&self, record: Record) {
        // The recorder may have stopped waiting.
        let _ = self.output.send(record);
    }

    fn check<T>(
        &mut self,
        gpu: u32,
        what: &'static str,
        result: Result<T, NvmlError>,
    ) -> Option<T> {
        if let Err(error) = &result
            && self.failed.insert((gpu, what))
        {
            let text = format!("GPU {gpu}: NVML gives no {what} ({error})");
            self.send(Record::note(Topic::General, text));
        }
        result.ok()
    }
}

struct Gpu<'nvml> {
    index: u32,
    handle: nvml_wrapper::Device<'nvml>,
    /// The time of the newest per-process sample, in microseconds since the Unix epoch.
    last_share: u64,
}

impl<'nvml> Gpu<'nvml> {
    fn open(nvml: &'nvml Nvml, index: u32, reporter: &mut Reporter) -> Option<Self> {
        let handle = reporter.check(index, "access", nvml.device_by_index(index))?;
        let device = Device {
            index,
            name: reporter.check(index, "name", handle.name()).unwrap_or("unnamed".into()),
            uuid: reporter.check(index, "UUID", handle.uuid()).unwrap_or_default(),
            memory_bytes: handle.memory_info().ok().map(|memory| memory.total),
        };
        reporter.send(Record::Device(device));
        Some(Self { index, handle, last_share: reporter.clock.unix_origin / 1000 })
    }

    fn read(&self, reporter: &mut Reporter) {
        let (device, handle) = (self.index, &self.handle);
        let rates = reporter.check(device, "utilisation", handle.utilization_rates());
        let time = reporter.clock.now();
        let memory = reporter.check(device, "memory use", handle.memory_info());
        let milliwatts = reporter.check(device, "power", handle.power_usage());
        reporter.send(Record::DeviceReading(DeviceReading {
            time,
            device,
            busy_percent: rates.map(|rates| rates.gpu).filter(|&percent| percent <= 100),
            used_bytes: memory.map(|memory| memory.used),
            milliwatts,
        }));
    }

    fn read_shares(&mut self, reporter: &mut Reporter) {
        let seen = self.last_share;
        let samples = match self.handle.process_utilization_stats(seen) {
            Err(NvmlError::NotFound) => return,
            result => reporter.check(self.index, "utilisation by process", result),
        };
        for sample in samples.into_iter().flatten().filter(|sample| sample.timestamp > seen) {
            self.last_share = self.last_share.max(sample.timestamp);
            if (1..=100).contains(&sample.sm_util) {
                reporter.send(Record::ProcessReading(ProcessReading {
                    time: reporter.clock.at_unix(sample.timestamp.saturating_mul(1000)),
                    device: self.index,
                    pid: sample.pid,
                    busy_percent: Some(sample.sm_util),
                    used_bytes: None,
                }));
            }
        }
    }

    fn list_processes(&self, reporter: &mut Reporter) {
        let listed = match self.handle.running_compute_processes() {
            Err(NvmlError::FailedToLoadSymbol(_)) => self.handle.running_compute_processes_v2(),
            result => result,
        };
        for process in reporter.check(self.index, "list of processes", listed).into_iter().flatten()
        {
            reporter.send(Record::ProcessReading(ProcessReading {
                time: reporter.clock.now(),
                device: self.index,
                pid: process.pid,
                busy_percent: None,
                used_bytes: match process.used_gpu_memory {
                    UsedGpuMemory::Used(bytes) => Some(bytes),
                    UsedGpuMemory::Unavailable => None,
                },
            }));
        }
    }
}
