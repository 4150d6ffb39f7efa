//! Recordings as a Perfetto trace, written as their records go by.

mod counters;
mod groups;
mod lanes;
mod pytorch;
mod streams;
mod threads;
mod wire;
mod writer;

use std::io::{self, Write};

use counters::Counters;
use groups::{Groups, SharedTracks};
use lanes::Lanes;
use streams::Streams;
use threads::Threads;
use writer::{Value, Writer};

use super::summary;
use crate::{
    analysis::{Profile, true_activity},
    recording::{Record, SECOND, Site, Sum, Wait},
};

/// How long after their period more sums are expected.
const SUMS_LAG: u64 = 3 * SECOND;

/// A trace of one or more files.
pub struct Trace<'w>(SharedTracks<'w>);

impl<'w> Trace<'w> {
    /// Its time zero is that of the earliest of `profiles`.
    pub fn new<'a>(
        file: &'w mut dyn Write,
        profiles: impl Iterator<Item = &'a Profile>,
        merges_workers: bool,
    ) -> Self {
        let origins = Vec::from_iter(profiles.filter_map(unix_origin));
        let writer = Writer::new(file, origins.iter().copied().min().unwrap_or(0));
        Self(SharedTracks::new(writer, merges_workers, origins.len() > 1))
    }

    /// Starts on a file. `profile` is from an earlier reading of it.
    pub fn timeline<'a>(&'a mut self, profile: &'a Profile, name: &'a str) -> Timeline<'a, 'w> {
        self.0.writer.set_origin(unix_origin(profile).unwrap_or(0));
        let notes = summary::caveats(profile, profile.shows_native()).join("\n");
        let details = Vec::from_iter((!notes.is_empty()).then_some(("notes", Value::Text(&notes))));
        let mut row = Lanes::new(0, "recordings".into());
        row.add(profile.period(), ["recording", name], &details, &mut self.0.writer);

        Timeline {
            groups: Groups::new(&mut self.0, profile, name),
            threads: Threads::default(),
            streams: Streams::default(),
            counters: Counters::default(),
        }
    }

    pub fn finish(self) -> io::Result<()> {
        self.0.writer.finish()
    }
}

fn unix_origin(profile: &Profile) -> Option<u64> {
    profile.first_segment.as_ref().map(|segment| segment.unix_origin)
}

/// The tracks of one file.
pub struct Timeline<'a, 'w> {
    groups: Groups<'a, 'w>,
    threads: Threads,
    streams: Streams,
    counters: Counters,
}

impl Timeline<'_, '_> {
    pub fn add(&mut self, record: &Record) {
        let Self { groups, threads, streams, counters } = self;
        let as_shown = |site: &Site| Site { activity: true_activity(site), ..site.clone() };
        match record {
            Record::Sum(sum) if sum.site.activity.is_state() => {
                threads.add_sum(&Sum { site: as_shown(&sum.site), ..*sum }, groups);
            }
            Record::Sum(sum) => counters.add_sum(sum, groups),
            Record::Wait(wait) => {
                threads.add_wait(&Wait { site: as_shown(&wait.site), ..*wait }, groups);
            }
            Record::Pause(pause) => threads.add_pause(pause, groups),
            Record::Operation(operation) => streams.add(operation, groups),
            Record::Hole(hole) => streams.add_hole(hole),
            Record::Allocation(allocation) => counters.allocate(&allocation.what, groups),
            Record::Free(free) => counters.free(free, groups),
            Record::TensorTotals(totals) => counters.add_tensors(totals, groups),
            Record::DeviceReading(reading) => counters.add_device(reading, groups),
            Record::ProcessReading(reading) => counters.add_process(reading, groups),
            Record::Checkpoint(checkpoint) => {
                let time = checkpoint.time.saturating_sub(SUMS_LAG);
                threads.flush_before(time, groups);
                counters.flush_before(time, groups);
            }
            _ => {}
        }
    }

    pub fn finish(mut self) {
        pytorch::write_steps(&mut self.groups);
        self.threads.finish(&mut self.groups);
        self.streams.finish(&mut self.groups);
        self.counters.finish(&mut self.groups);
    }
}
