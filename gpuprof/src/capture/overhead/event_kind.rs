//! Like events of one thread: what they cost, and which of them stands for those that were skipped.

use gpuprof_common::{events::StackEvent, thinning::LARGE_COPY};

use crate::{
    capture::{bpf::ProbeOverhead, threads::CompletedCall},
    probes::{Export, Role},
    recording::{Activity, MILLISECOND},
};

/// The rough cost of sending a record, in nanoseconds, which the program cannot time.
pub const SEND: u64 = 120;

/// Tells [`EventKind`]s apart. For calls and ioctls it is their group's key.
pub const KEY_OF_SWITCHES: u64 = 1;

#[derive(Clone, Copy)]
pub enum Class {
    Call(Export),
    /// One of a framework's, which is never thinned.
    Hook(Export),
    Ioctl,
    Switch,
}

/// In nanoseconds.
#[derive(Clone, Copy)]
pub struct UnitCost {
    /// What each event costs, even if it is skipped.
    pub base: u64,
    /// What sending it adds, besides the time that it reports itself.
    pub sending: u64,
}

impl Class {
    pub fn price(self, probe_overhead: ProbeOverhead) -> UnitCost {
        let (base, sending) = match self {
            Self::Call(export) if export.is_stepped => {
                (probe_overhead.stepped, probe_overhead.of_return + 2 * SEND)
            }
            Self::Call(_) => (probe_overhead.emulated, probe_overhead.of_return + 2 * SEND),
            Self::Hook(export) if export.is_stepped => (probe_overhead.stepped, SEND),
            Self::Hook(_) => (probe_overhead.emulated, SEND),
            Self::Ioctl => (probe_overhead.ioctl, 3 * SEND),
            Self::Switch => (probe_overhead.switch, 3 * SEND),
        };
        UnitCost { base, sending }
    }

    /// The position of the size, plus one, if this may be thinned. Zero where there is no size.
    pub fn size_argument(self) -> Option<u16> {
        let (Self::Call(export) | Self::Hook(export)) = self else { return Some(0) };
        match export.function.role {
            Role::LaunchKernel | Role::Synchronize | Role::Other => Some(0),
            // The other memsets count elements, so a large one would pass for small.
            Role::Copy(_) | Role::Set(1) => {
                export.size_argument_position().map(|position| position + 1)
            }
            _ => None,
        }
    }

    pub fn is_windowed(self) -> bool {
        matches!(self, Self::Call(export) if export.function.role == Role::LaunchKernel)
    }
}

/// What one event that was sent has cost its thread, in nanoseconds.
#[derive(Clone, Copy)]
pub struct EventCost {
    pub price: UnitCost,
    pub sending: u64,
    /// Whether it is in no block. Those that are in one are counted with the skipped events.
    pub is_alone: bool,
}

impl EventCost {
    pub fn new(price: UnitCost, event: &StackEvent) -> Self {
        // A program that lost its CPU midway cost no more for that.
        let sending = event.cost.min(MILLISECOND / 10) + price.sending;
        Self { price, sending, is_alone: event.block_position.ordinal == 0 }
    }

    pub fn total(self) -> u64 {
        self.sending + if self.is_alone { self.price.base } else { 0 }
    }
}

/// Whether calls like this one may be skipped.
pub fn is_typical(call: &CompletedCall) -> bool {
    let is_large = call.site.activity != Activity::Ioctl && call.detail.bytes >= Some(LARGE_COPY);
    !is_large && call.site.activity != Activity::Captured
}

pub struct EventKind {
    pub key: u64,
    pub class: Class,
    pub price: UnitCost,
    pub may_thin: bool,
    /// Its place in the thread's sampling slot.
    pub group: Option<usize>,
    pub block: u32,
    /// Since the last review: how many there were, how many were sent, and what sending them cost.
    pub seen: u64,
    pub sent: u64,
    pub sending: u64,
    /// Lately: how many come in a nanosecond, and what sending one costs.
    pub rate: f64,
    pub sending_each: f64,
    /// How many of the group's events are paid for, and how many are in the recording.
    pub charged: u64,
    pub recorded: u64,
    pub stand_in: Option<CompletedCall>,
    /// Whether a chosen one has begun and is not recorded yet, so that its block must wait for it.
    pub has_open_sample: bool,
}

impl EventKind {
    pub fn new(key: u64, class: Class, price: UnitCost) -> Self {
        Self {
            key,
            class,
            price,
            may_thin: class.size_argument().is_some(),
            group: None,
            block: 1,
            seen: 0,
            sent: 0,
            sending: 0,
            rate: 0.0,
            sending_each: 0.0,
            charged: 0,
            recorded: 0,
            stand_in: None,
            has_open_sample: false,
        }
    }

    /// Takes in the last `elapsed` nanoseconds, with this weight against the time before.
    pub fn review(&mut self, elapsed: u64, weight: f64) {
        self.rate += weight * (self.seen as f64 / elapsed as f64 - self.rate);
        if self.sent > 0 {
            let weight = if self.sending_each == 0.0 { 1.0 } else { weight };
            self.sending_each +=
                weight * (self.sending as f64 / self.sent as f64 - self.sending_each);
        }
        self.seen = 0;
        self.sent = 0;
        self.sending = 0;
    }
}
