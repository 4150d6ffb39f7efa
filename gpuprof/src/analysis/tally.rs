//! What is added up for each stack.

use super::{
    period::Period,
    series::{Accrual, Series},
};
use crate::recording::{FrameKind, Stack, Sum};

#[derive(Clone, Copy, Default)]
pub struct Total {
    pub count: u64,
    pub duration: u64,
    pub bytes: u64,
}

impl Total {
    pub(super) fn of(sum: &Sum) -> Self {
        let count = sum.weighted_count();
        let bytes = sum.detail.bytes.unwrap_or(0).saturating_mul(count);
        Self { count, duration: sum.weighted_duration(), bytes }
    }

    pub fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.duration = self.duration.saturating_add(other.duration);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }

    /// The part in `window`, if any, of what took place over `period`.
    pub(super) fn within(self, window: Period, period: Period) -> Option<Self> {
        let [count, duration, bytes] = [self.count, self.duration, self.bytes]
            .map(|amount| Accrual::from(period).within(window, amount));
        (count > 0 || duration > 0 || bytes > 0).then_some(Self { count, duration, bytes })
    }
}

/// CPU time by the kind of code that ran. What has lost its native frames is in none of these.
#[derive(Clone, Copy, Default)]
pub struct CpuSplit {
    pub python: u64,
    pub native: u64,
    pub system: u64,
}

impl CpuSplit {
    /// `stack` must have its native frames.
    pub(super) fn of(stack: &Stack, time: u64) -> Self {
        use FrameKind::*;
        let mut kinds = stack.frames().map(|frame| frame.kind);
        match kinds.find(|&kind| kind != Range).unwrap_or(Gap) {
            Python | Collector => Self { python: time, ..Self::default() },
            Native | Cuda | Kernel | Failure => Self { native: time, ..Self::default() },
            Linux | Ioctl | Object => Self { system: time, ..Self::default() },
            Gap | NativeGap | Inferred | Operator | Range | Module | ModelOperator => {
                Self::default()
            }
        }
    }

    pub fn add(&mut self, other: Self) {
        self.python = self.python.saturating_add(other.python);
        self.native = self.native.saturating_add(other.native);
        self.system = self.system.saturating_add(other.system);
    }
}

#[derive(Clone, Default)]
pub struct Tally {
    pub total: Total,
    pub cpu: CpuSplit,
    /// Of whichever figure in `total` the views show.
    pub series: Series,
    /// From its first event to its last.
    pub span: Option<Period>,
}

impl Tally {
    pub(super) fn absorb(&mut self, other: Self) {
        self.total.add(other.total);
        self.cpu.add(other.cpu);
        self.series.absorb(other.series);
        other.span.into_iter().for_each(|span| self.widen(span));
    }

    pub(super) fn widen(&mut self, period: Period) {
        self.span = Some(self.span.map_or(period, |span| span.join(period)));
    }
}
