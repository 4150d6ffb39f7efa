//! Reads a `torch.profiler` trace into records. `docs/reference.md#traces` says what it yields.
//!
//! Waits for the GPU follow the rules for recordings, but what was queued is measured: work that ends
//! in the first half of a call counts as none. A loop of queries is no wait, since a trace lacks
//! their results.

mod backward;
mod calls;
mod event;
mod events;
mod header;
mod join;
mod names;
mod order;
mod queue;
mod scan;
mod stacks;
mod steps;
mod summary;
mod sweep;
mod tensors;
#[cfg(test)]
mod tests;
mod threads;
mod timeline;

use std::{
    collections::BTreeSet,
    io::{self, Read},
};

use events::Events;
use header::Header;
pub use header::host_in;
pub use scan::is_json;
use summary::StackDetail;
pub use summary::{FIX_IF_CUT, TraceSummary};
use threads::ThreadTable;

use crate::recording::{Activity, Hole, Record, Segment, Topic};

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

/// Hands `deliver` the records of all that is whole, roughly in the order of time.
pub fn read(file: impl Read, mut deliver: impl FnMut(Record)) -> Result<TraceSummary, ReadError> {
    let mut events = Events::default();
    let envelope =
        scan::scan(file, |event, is_valid| events.add(event, is_valid)).map_err(ReadError::Io)?;
    if events.has_other_trace {
        return Err(ReadError::Several);
    }
    let is_idle = events.traced_until.is_some() && !envelope.is_cut;
    if events.spans.is_empty() && events.work.is_empty() && !is_idle {
        return Err(if envelope.is_cut { ReadError::CutShort } else { ReadError::NotATrace });
    }
    let (origin, end) = order::sort_and_rebase(&mut events);
    let header = Header::new(&envelope);
    let threads = ThreadTable::new(&events, &header);

    let unix_origin = header.base_time.saturating_add_signed(origin);
    deliver(Record::Segment(Segment {
        unix_origin,
        has_operations: true,
        follows_pytorch: true,
        host: header.host.clone(),
        ..Segment::default()
    }));
    deliver(Record::note(Topic::Trace, NOTE.into()));
    if events.lacks_addresses {
        deliver(Record::note(Topic::NoTensors, tensors::WITHOUT_ADDRESSES.into()));
    }
    let devices = BTreeSet::from_iter(events.work.iter().map(|work| work.device));
    devices.into_iter().for_each(|index| deliver(Record::Device(header.device(index))));
    threads.processes.iter().for_each(|process| deliver(Record::Process(process.clone())));
    threads.members.iter().for_each(|member| deliver(Record::Thread(member.thread.clone())));
    // GPU events are in no order of time, so any gap may be work that a cut took.
    if envelope.may_lack_events() {
        for process in &threads.processes {
            deliver(Record::Hole(Hole { process: process.key, start: 0, end: Some(end) }));
        }
    }
    sweep::sweep(&events, &threads, end as i64, &mut deliver);

    let kernels = events.work.iter().filter(|work| work.activity() == Activity::Launch);
    Ok(TraceSummary {
        duration: end,
        kernels: kernels.count() as u64,
        operations: events.work.len() as u64,
        depth: match (events.has_python_spans, events.has_call_stacks) {
            (true, _) => StackDetail::Functions,
            (_, true) => StackDetail::Lines,
            _ => StackDetail::Operators,
        },
        is_cut: envelope.is_cut,
        broken: events.broken,
        lost: events.lost,
        ambiguous: events.ambiguous,
        unnamed: events.names.overflows,
    })
}
