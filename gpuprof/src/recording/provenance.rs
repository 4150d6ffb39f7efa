//! Where a recording came from, and what it can therefore hold.
//!
//! The file says this only through the topics of its notes and flags in its segments. This is the
//! one place that reads them.

use super::{Note, Record, Topic};

/// A recorder writes far fewer.
const MAX_NOTES: usize = 1000;

/// How the records were made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// By gpuprof, with eBPF.
    #[default]
    Ebpf,
    /// By gpuprof without eBPF, which polls the job's threads.
    Polled,
    /// From a `torch.profiler` trace.
    Trace,
}

/// A kind of data that a recording may be unable to hold. Its absence then says nothing of the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DataKind {
    /// Samples of running threads.
    CpuSamples,
    /// Whether a thread ran or was blocked, and on what.
    Waits,
    /// Waits with measured, rather than sampled, starts and ends.
    TimedWaits,
    /// Launches, copies and synchronisations.
    DriverCalls,
    /// Requests to NVIDIA's kernel driver.
    Ioctls,
    /// The driver's allocations, each with its stack.
    Allocations,
    /// NVML's readings of utilisation, memory and clocks.
    NvmlReadings,
    /// Kernels, copies and memsets, timed on the GPU.
    MeasuredOperations,
    /// PyTorch's tensors, and the marks of steps.
    Tensors,
}

/// A recording's [`Origin`] and notes, gathered from its records.
#[derive(Clone, Debug, Default)]
pub struct Provenance {
    origin: Origin,
    measures_operations: bool,
    follows_pytorch: bool,
    /// Without the copies that later segments repeat.
    notes: Vec<Note>,
}

impl Provenance {
    /// Takes the next record. The origin is known before the first process is.
    pub fn add(&mut self, record: &Record) {
        match record {
            Record::Segment(segment) => {
                self.measures_operations |= segment.has_operations;
                self.follows_pytorch |= segment.follows_pytorch;
            }
            Record::Note(note) if self.notes.len() < MAX_NOTES && !self.notes.contains(note) => {
                self.origin = match (note.topic(), self.origin) {
                    (Topic::Trace, _) => Origin::Trace,
                    (Topic::NoEbpf, Origin::Ebpf) => Origin::Polled,
                    (_, origin) => origin,
                };
                self.notes.push(note.clone());
            }
            _ => {}
        }
    }

    /// How the records were made.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// Whether data of this kind was collected. There may still be none, or only part of it.
    pub fn can_hold(&self, kind: DataKind) -> bool {
        use DataKind::*;
        match kind {
            CpuSamples | Waits | NvmlReadings => self.origin != Origin::Trace,
            TimedWaits | DriverCalls => self.origin != Origin::Polled,
            Ioctls | Allocations => self.origin == Origin::Ebpf,
            MeasuredOperations => self.measures_operations,
            Tensors => self.follows_pytorch,
        }
    }

    /// What the recording lacks because of its origin, in words. With eBPF it lacks nothing.
    pub fn origin_limits(&self) -> Option<&str> {
        match self.origin {
            Origin::Ebpf => None,
            Origin::Polled => self.note_on(Topic::NoEbpf),
            Origin::Trace => self.note_on(Topic::Trace),
        }
    }

    /// Why NVML gave no readings from any GPU, if it failed.
    pub fn why_no_nvml(&self) -> Option<&str> {
        self.note_on(Topic::NoDevices)
    }

    /// Why GPU operations were not measured, if that was asked for and failed.
    pub fn why_not_measured(&self) -> Option<&str> {
        self.note_on(Topic::NotMeasured)
    }

    /// Why some of PyTorch's tensors were not followed, if the recorder tried and failed.
    pub fn why_no_tensors(&self) -> Option<&str> {
        self.note_on(Topic::NoTensors)
    }

    /// All notes on what is missing, in order.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.notes.iter().map(|note| note.text.as_str())
    }

    /// The notes without [`Self::why_no_nvml`], which is shown in place of the GPU data.
    pub fn caveats(&self) -> impl Iterator<Item = &str> {
        let caveats = self.notes.iter().filter(|note| note.topic() != Topic::NoDevices);
        caveats.map(|note| note.text.as_str())
    }

    fn note_on(&self, topic: Topic) -> Option<&str> {
        self.notes.iter().find(|note| note.topic() == topic).map(|note| note.text.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::{DataKind::*, *};
    use crate::recording::Segment;

    fn with_notes(has_operations: bool, topics: &[Topic]) -> Provenance {
        let mut provenance = Provenance::default();
        provenance.add(&Record::Segment(Segment { has_operations, ..Segment::default() }));
        for &topic in topics {
            provenance.add(&Record::note(topic, format!("{topic:?}")));
        }
        provenance
    }

    fn missing(provenance: &Provenance) -> Vec<DataKind> {
        let of_host = [CpuSamples, Waits, TimedWaits, DriverCalls, Ioctls, Allocations];
        let all = of_host.into_iter().chain([NvmlReadings, MeasuredOperations]);
        all.filter(|&kind| !provenance.can_hold(kind)).collect()
    }

    #[test]
    fn the_origin_decides_what_a_recording_can_hold() {
        let ebpf = with_notes(false, &[Topic::General]);
        assert_eq!((ebpf.origin(), ebpf.origin_limits()), (Origin::Ebpf, None));
        assert_eq!(missing(&ebpf), [MeasuredOperations]);

        let polled = with_notes(true, &[Topic::NoEbpf, Topic::General]);
        assert_eq!((polled.origin(), polled.origin_limits()), (Origin::Polled, Some("NoEbpf")));
        assert_eq!(missing(&polled), [TimedWaits, DriverCalls, Ioctls, Allocations]);

        let trace = with_notes(true, &[Topic::Trace]);
        assert_eq!((trace.origin(), trace.origin_limits()), (Origin::Trace, Some("Trace")));
        assert_eq!(missing(&trace), [CpuSamples, Waits, Ioctls, Allocations, NvmlReadings]);
    }

    #[test]
    fn a_repeated_note_is_kept_once_and_an_nvml_failure_is_no_caveat() {
        let provenance = with_notes(false, &[Topic::NoDevices, Topic::General, Topic::General]);
        assert_eq!(Vec::from_iter(provenance.notes()), ["NoDevices", "General"]);
        assert_eq!(Vec::from_iter(provenance.caveats()), ["General"]);
        assert_eq!(provenance.why_no_nvml(), Some("NoDevices"));
    }
}
