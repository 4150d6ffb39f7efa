//! A trace's events in compact form. They come in no order, so all must be held.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{
    event::{Event, Raw},
    names::{Kind, Name, Names},
    tensors::MemoryEvent,
};
use crate::recording::Activity;

/// Bounds the memory for threads and GPUs, whatever the trace says.
const MAX_THREADS: usize = 1 << 15;
const MAX_DEVICES: u32 = 1 << 10;

/// A time that a thread spent in a function, an operator or a CUDA call.
pub struct Span {
    pub start: i64,
    pub end: i64,
    /// Its place in the file, where callers come first. Whole microseconds often tie.
    pub order: u32,
    pub name: Name,
    /// A call's correlation id, or an operator's [`CallStack`](super::names::CallStack).
    pub link: u32,
    /// An index into [`Events::threads`].
    pub thread: u16,
    pub kind: Kind,
}

/// The CPU's side of a `ProfilerStep#N`.
pub struct ProfilerStep {
    pub start: i64,
    pub end: i64,
    /// An index into [`Events::threads`].
    pub thread: u16,
}

/// A kernel, a copy or a memset on a GPU.
pub struct GpuEvent {
    pub start: i64,
    pub end: i64,
    pub name: Name,
    /// Its correlation id, until it is joined to its call. Then an index into [`Events::spans`].
    pub link: u32,
    pub device: u32,
    pub stream: u32,
    pub size: Size,
}

impl GpuEvent {
    pub fn activity(&self) -> Activity {
        match self.size {
            Size::Kernel { .. } => Activity::Launch,
            Size::Copy(_) => Activity::Copy,
            Size::Set(_) => Activity::Set,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Size {
    /// Zeros if unknown.
    Kernel {
        grid: [u32; 3],
        block: [u16; 3],
    },
    Copy(Option<u64>),
    Set(Option<u64>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

#[derive(Default)]
pub struct Events {
    pub names: Names,
    pub spans: Vec<Span>,
    pub work: Vec<GpuEvent>,
    pub threads: Vec<Task>,
    thread_indices: FxHashMap<Task, u16>,
    pub process_names: BTreeMap<u32, String>,
    pub thread_names: BTreeMap<Task, String>,
    pub steps: Vec<ProfilerStep>,
    /// Only those of GPUs.
    pub memory: Vec<MemoryEvent>,
    /// Whether some of those say only how many bytes, as in old traces.
    pub lacks_addresses: bool,
    /// The end of the profiler's own span, which is there even if nothing ran.
    pub traced_until: Option<i64>,
    /// Whether a whole trace was found in the place of an event.
    pub has_other_trace: bool,
    pub has_python_spans: bool,
    pub has_call_stacks: bool,
    /// Malformed events, and those of them that could not be used at all.
    pub broken: u64,
    pub lost: u64,
    /// GPU events that got no call, because calls of several processes fit.
    pub ambiguous: u64,
}

impl Events {
    pub fn add(&mut self, event: &Event<'_>, is_valid: bool) {
        self.has_other_trace |= event.is_trace;
        let is_used = self.try_add(event).is_some();
        let are_empty = [&event.phase, &event.category, &event.name].map(|text| text.0.is_empty());
        if (!is_valid || !is_used) && (are_empty != [true; 3] || !event.start.0.is_empty()) {
            self.broken += 1;
            self.lost += u64::from(!is_used);
        }
    }

    /// `None` if a needed field is missing.
    fn try_add(&mut self, event: &Event<'_>) -> Option<()> {
        let bytes = || event.bytes.number();
        match (&*event.phase.0, &*event.category.0) {
            (b"", _) => None,
            (b"M", _) => self.add_label(event),
            (b"i" | b"I", _) => match &*event.name.0 {
                b"[memory]" => self.add_memory(event, false),
                b"[OutOfMemory]" => self.add_memory(event, true),
                _ => Some(()),
            },
            (b"X", b"python_function") => self.add_span(event, Kind::Python),
            (b"X", b"cpu_op" | b"user_annotation" | b"Operator" | b"operator") => {
                self.add_span(event, Kind::Operator)
            }
            (b"X", b"cuda_runtime" | b"cuda_driver" | b"Runtime" | b"runtime") => {
                self.add_span(event, Kind::Call)
            }
            (b"X", b"kernel" | b"Kernel") => {
                let grid = serde_json::from_str(event.grid.0).unwrap_or_default();
                let block = serde_json::from_str(event.block.0).unwrap_or_default();
                self.add_work(event, Size::Kernel { grid, block })
            }
            (b"X", b"gpu_memcpy" | b"Memcpy" | b"memcpy") => {
                self.add_work(event, Size::Copy(bytes()))
            }
            (b"X", b"gpu_memset" | b"Memset" | b"memset") => {
                self.add_work(event, Size::Set(bytes()))
            }
            (b"X", category) => {
                if category == b"Trace" {
                    self.traced_until = self.traced_until.max(times(event).map(|(_, end)| end));
                }
                event.start.nanoseconds().map(drop)
            }
            _ => Some(()),
        }
    }

    fn add_span(&mut self, event: &Event<'_>, kind: Kind) -> Option<()> {
        let (start, end) = times(event)?;
        let thread = self.thread(event)?;
        // Each step has its own name, so as frames they would split every stack by step.
        if event.name.0.starts_with(b"ProfilerStep#") {
            self.steps.push(ProfilerStep { start, end, thread });
            return Some(());
        }
        let link = match kind {
            Kind::Call => event.correlation.id().unwrap_or(0),
            Kind::Operator => self.names.add_call_stack(&event.call_stack.0).0,
            _ => 0,
        };
        self.has_python_spans |= kind == Kind::Python;
        self.has_call_stacks |= kind == Kind::Operator && link != 0;
        let order = self.spans.len().try_into().ok()?;
        let name = match kind {
            Kind::Operator => self.names.add_operator(&event.category.0, &event.name.0),
            _ => self.names.add(kind, &event.name.0),
        };
        self.spans.push(Span { start, end, order, name, link, thread, kind });
        Some(())
    }

    fn add_work(&mut self, event: &Event<'_>, size: Size) -> Option<()> {
        let (start, end) = times(event)?;
        let device = event.device.id().or(event.pid.id()).filter(|&index| index < MAX_DEVICES)?;
        let stream = event.stream.id().or(event.tid.id()).unwrap_or(0);
        let link = event.correlation.id().unwrap_or(0);
        let name = self.names.add(Kind::Gpu, &event.name.0);
        self.work.push(GpuEvent { start, end, name, link, device, stream, size });
        Some(())
    }

    fn add_memory(&mut self, event: &Event<'_>, is_refusal: bool) -> Option<()> {
        if !MemoryEvent::is_on_gpu(event) {
            return Some(());
        }
        if event.allocated.0.is_empty() {
            self.lacks_addresses = true;
            return Some(());
        }
        let thread = self.thread(event)?;
        self.memory.push(MemoryEvent::new(event, thread, is_refusal)?);
        Some(())
    }

    fn add_label(&mut self, event: &Event<'_>) -> Option<()> {
        let label = || {
            let label: String = serde_json::from_str(event.label.0).ok()?;
            Some(String::from_iter(label.chars().take(200)))
        };
        match &*event.name.0 {
            _ if self.process_names.len() + self.thread_names.len() > MAX_THREADS => {}
            b"process_name" => drop(self.process_names.insert(event.pid.id()?, label()?)),
            b"thread_name" => {
                self.thread_names
                    .insert(Task { pid: event.pid.id()?, tid: event.tid.id()? }, label()?);
            }
            _ => {}
        }
        Some(())
    }

    fn thread(&mut self, event: &Event<'_>) -> Option<u16> {
        let task = Task { pid: event.pid.id()?, tid: event.tid.id()? };
        if let Some(&known) = self.thread_indices.get(&task) {
            return Some(known);
        }
        let new = (self.threads.len() < MAX_THREADS).then_some(self.threads.len() as u16)?;
        self.threads.push(task);
        self.thread_indices.insert(task, new);
        Some(new)
    }
}

fn times(event: &Event<'_>) -> Option<(i64, i64)> {
    let [start, duration] = [event.start, event.duration].map(Raw::nanoseconds);
    Some((start?, start?.checked_add(duration.filter(|&duration| duration >= 0)?)?))
}
