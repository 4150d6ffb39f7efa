//! Which columns the table has, at a given width.

use crate::{
    analysis::{
        Unit, View,
        live::{self, Grouping, LiveSnapshot, Query, State},
    },
    recording::DataKind,
};

/// Columns are left out until the names have this much room.
const NAME_WIDTH: usize = 34;

/// In their order in the table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Column {
    Bar,
    Amount,
    Rate,
    State(State),
    /// Stands in for the states where they do not all fit.
    Mostly,
    Launches,
    GpuShare,
    GpuMemory,
}

impl Column {
    pub fn title(self, view: View) -> &'static str {
        match self {
            Self::Bar => "",
            Self::Amount if view.is_level() => "at peak",
            Self::Amount => match view.unit() {
                Unit::Nanoseconds => "time",
                Unit::Calls => "calls",
                Unit::Bytes => "bytes",
            },
            Self::Rate => "a second",
            Self::State(State::Cpu) => "CPU",
            Self::State(State::GpuWait) => "GPU wait",
            Self::State(State::GilWait) => "GIL wait",
            Self::State(State::OtherWait) => "other wait",
            Self::Mostly => "mostly",
            Self::Launches => "launches",
            Self::GpuShare => "est. GPU",
            Self::GpuMemory => "GPU mem",
        }
    }

    pub fn width(self) -> usize {
        match self {
            Self::State(State::OtherWait) => 13,
            Self::Mostly => 12,
            Self::Bar | Self::State(State::GpuWait | State::GilWait) => 11,
            Self::State(State::Cpu) => 9,
            _ => 10,
        }
    }
}

pub fn choose(snapshot: &LiveSnapshot, query: &Query, width: usize, has_bars: bool) -> Vec<Column> {
    use Column::*;
    let mut columns = Vec::new();
    let mut used = NAME_WIDTH;
    let mut add = |group: &[Column]| {
        let needed = group.iter().map(|column| column.width()).sum::<usize>();
        let fits = used + needed <= width;
        if fits {
            used += needed;
            columns.extend_from_slice(group);
        }
        fits
    };
    // In order of importance.
    add(&[Amount]);
    if has_bars {
        add(&[Bar]);
    }
    if query.grouping == Grouping::Process && !snapshot.gauges.is_empty() {
        add(&[GpuShare, GpuMemory]);
    }
    match query.view {
        View::Time | View::Wall => add(&live::State::ALL.map(State)) || add(&[Mostly]),
        View::Launches | View::Ioctls | View::Copies => add(&[Rate]),
        _ => false,
    };
    let has_driver = snapshot.profile.names.processes.values().any(|process| process.has_driver);
    if has_driver
        && snapshot.profile.can_hold(DataKind::DriverCalls)
        && query.view.unit() == Unit::Nanoseconds
    {
        add(&[Launches]);
    }
    columns.sort();
    columns
}
