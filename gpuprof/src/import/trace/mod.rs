//! Reads a `torch.profiler` trace into the recording's model. `docs/traces.md` says what it yields.

mod backward;
mod calls;
mod event;
mod events;
mod header;
mod join;
mod names;
mod order;
mod queue;
mod roster;
mod scan;
mod stacks;
mod sweep;
#[cfg(test)]
mod tests;
mod timeline;

use std::{
    collections::BTreeSet,
    io::{self, Read},
};

use events::Events;
use header::Header;
pub use header::host_in;
use roster::ThreadTable;
pub use scan::is_json;

use crate::recording::{Activity, Hole, Record, Segment, Topic};

/// Spans inside this many others count as their caller.
const DEEPEST: usize = 512;
const NOTE: &str = "a trace does not say whether a thread ran or was blocked, and has no ioctls \
                    and none of the driver's allocations";

#[derive(Debug)]
pub enum ReadError {
    NotATrace,
    /// It ends before its first useful event.
    CutShort,
    /// Their GPUs, ranks and correlation ids could not be told apart.
    Several,
    Io(io::Error),
}

/// What a trace's stacks are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Each at the line of its `def`.
    Functions,
    Lines,
    Operators,
}

/// What a trace turned out to hold.
#[derive(Debug)]
pub struct Contents {
    pub duration: u64,
    pub kernels: u64,
    /// With the kernels.
    pub operations: u64,
    pub depth: Depth,
    pub is_cut: bool,
    /// Faulty events, and those of them that were left out.
    pub broken: u64,
    pub lost: u64,
    /// Events that stand under `[too many names]`.
    pub unnamed: u64,
    /// Operations that are left with no call, as those of several processes fit.
    pub ambiguous: u64,
}

/// Hands `deliver` the records of all that is whole, roughly in the order of time.
pub fn read(file: impl Read, mut deliver: impl FnMut(Record)) -> Result<Contents, ReadError> {
    let mut events = Events::default();
    let remains =
        scan::scan(file, |event, is_sound| events.add(event, is_sound)).map_err(ReadError::Io)?;
    if events.has_other_trace {
        return Err(ReadError::Several);
    }
    let is_idle = events.traced_until.is_some() && !remains.is_cut;
    if events.spans.is_empty() && events.work.is_empty() && !is_idle {
        return Err(if remains.is_cut { ReadError::CutShort } else { ReadError::NotATrace });
    }
    let (origin, end) = events.put_in_order();
    let header = Header::new(&remains);
    let roster = ThreadTable::new(&events, &header);

    let unix_origin = header.base_time.saturating_add_signed(origin);
    deliver(Record::Segment(Segment {
        unix_origin,
        has_operations: true,
        host: header.host.clone(),
        ..Segment::default()
    }));
    deliver(Record::note(Topic::Trace, NOTE.into()));
    let devices = BTreeSet::from_iter(events.work.iter().map(|work| work.device));
    devices.into_iter().for_each(|index| deliver(Record::Device(header.device(index))));
    roster.processes.iter().for_each(|process| deliver(Record::Process(process.clone())));
    roster.members.iter().for_each(|member| deliver(Record::Thread(member.thread.clone())));
    // GPU events are in no order of time, so any gap may be work that a cut took.
    if remains.may_lack_events() {
        for process in &roster.processes {
            deliver(Record::Hole(Hole { process: process.key, start: 0, end: Some(end) }));
        }
    }
    sweep::sweep(&events, &roster, end as i64, &mut deliver);

    let kernels = events.work.iter().filter(|work| work.activity() == Activity::Launch);
    Ok(Contents {
        duration: end,
        kernels: kernels.count() as u64,
        operations: events.work.len() as u64,
        depth: match (events.has_python_spans, events.has_call_stacks) {
            (true, _) => Depth::Functions,
            (_, true) => Depth::Lines,
            _ => Depth::Operators,
        },
        is_cut: remains.is_cut,
        broken: events.broken,
        lost: events.lost,
        ambiguous: events.ambiguous,
        unnamed: events.names.overflows,
    })
}
