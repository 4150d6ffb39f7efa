//! Former names, until their callers have moved.

use super::{gpu_time::GpuTime, measured::MeasuredGpu, names::DeviceRef, *};
use crate::recording::{Frame, Origin};

impl From<bool> for ProfileOptions {
    fn from(shows_native: bool) -> Self {
        Self { shows_native, ..Self::default() }
    }
}

#[allow(dead_code, missing_docs, reason = "they go with their callers")]
impl Profile {
    pub fn lacks_ebpf(&self) -> bool {
        self.origin() == Origin::Polled
    }
    pub fn trace_note(&self) -> Option<&str> {
        self.provenance.origin_limits().filter(|_| self.origin() == Origin::Trace)
    }
    pub fn calls(&self) -> impl Iterator<Item = Calls<'_>> {
        driver_calls(self)
    }
    pub fn kernels(&self) -> Vec<(&Frame, u64)> {
        launches_by_kernel(self)
    }
    pub fn kernel_times(&self) -> Vec<(&Frame, Total)> {
        time_by_kernel(self)
    }
    pub fn transfers(&self) -> Vec<Transfer<'_>> {
        transfers(self)
    }
    pub fn holdings(&self) -> Vec<Holding<'_>> {
        gpu_usage(self)
    }
    pub fn locate(&self, process: u32, device: DeviceRef) -> Option<Location<'_>> {
        locate(self, process, device)
    }
    pub fn choices_in_use(&self) -> impl Iterator<Item = String> {
        own_choices_in_use(self)
    }
    pub fn tower<'a>(&'a self, gpu: &'a Gpu) -> (&'a GpuTime, Basis) {
        self.gpu_time(gpu)
    }
    pub fn lane(&self, gpu: &Gpu) -> Option<&MeasuredGpu> {
        self.measured(gpu)
    }
}
