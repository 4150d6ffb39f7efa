//! A quick first pass over several files, for their hosts, their wall-clock times and duplicates.

use std::{cmp::Reverse, convert::Infallible, io::Read};

use rustc_hash::FxHashSet;

use super::{file::InputFile, open::FileKind, parallel, streams::UntilTruncation, trace};
use crate::{
    analysis::Period,
    recording::{self, Record},
};

/// Enough of a trace to find its host in.
const TRACE_HEAD_BYTES: u64 = 256 << 10;

/// One for each file, in order.
pub struct Previews(Vec<Preview>);

/// Empty for a folded file, and for one that cannot be read. The full reading will say why.
#[derive(Default)]
struct Preview {
    host: String,
    is_trace: bool,
    times: Option<WallTimes>,
}

/// In nanoseconds since the Unix epoch.
#[derive(Clone, Copy)]
struct WallTimes {
    /// The file's time zero.
    origin: u64,
    covered: Period,
}

impl Previews {
    /// Traces get times only with `needs_times`, since finding those takes a full reading.
    pub fn read(files: &[&InputFile], needs_times: bool) -> Self {
        let mut previews = Vec::new();
        let work = |file: &&InputFile| Preview::read(file, needs_times).unwrap_or_default();
        let Ok(()) = parallel::map_in_order(files, needs_times, work, |_, preview| {
            previews.push(preview);
            Ok::<_, Infallible>(())
        });
        Self(previews)
    }

    pub fn has_several_hosts(&self) -> bool {
        let hosts = self.0.iter().map(|preview| &preview.host).filter(|host| !host.is_empty());
        FxHashSet::from_iter(hosts).len() > 1
    }

    pub fn has_traces(&self) -> bool {
        self.0.iter().any(|preview| preview.is_trace)
    }

    /// Each file's index, and its time zero on the common clock. Files that overlap count from the
    /// earliest one's zero. One from another day starts at zero again, as it would only leave a gap.
    pub fn clock_offsets(&self) -> Vec<(usize, u64)> {
        let mut timed = Vec::from_iter(self.timed());
        timed.sort_by_key(|(_, times)| times.origin);
        let mut zero = 0;
        let mut latest_end = None;
        let offset = |(index, times): (usize, WallTimes)| {
            if latest_end < Some(times.origin) {
                zero = times.origin;
            }
            latest_end = latest_end.max(Some(times.covered.end));
            (index, times.origin - zero)
        };
        timed.into_iter().map(offset).collect()
    }

    /// The indices of each recording that overlaps a later-ending one from the same run of the
    /// recorder, and of that one. They are sorted.
    pub fn duplicates(&self) -> Vec<(usize, usize)> {
        let run = |&(index, times): &(usize, WallTimes)| (&self.0[index].host, times.origin);
        let mut recordings =
            Vec::from_iter(self.timed().filter(|&(index, _)| !self.0[index].is_trace));
        recordings.sort_by_key(|recording @ &(index, WallTimes { covered, .. })| {
            (run(recording), Reverse(covered.end), covered.start, index)
        });
        let mut duplicates = Vec::new();
        for of_one_run in recordings.chunk_by(|left, right| run(left) == run(right)) {
            let mut kept = Vec::<(usize, Period)>::new();
            for &(index, WallTimes { covered, .. }) in of_one_run {
                let overlaps = |other: Period| {
                    other.start == covered.start || other.clip(covered).length() > 0
                };
                match kept.iter().find(|&&(_, other)| overlaps(other)) {
                    Some(&(original, _)) => duplicates.push((index, original)),
                    None => kept.push((index, covered)),
                }
            }
        }
        duplicates.sort_unstable();
        duplicates
    }

    fn timed(&self) -> impl Iterator<Item = (usize, WallTimes)> {
        self.0.iter().enumerate().filter_map(|(index, preview)| Some((index, preview.times?)))
    }
}

impl Preview {
    fn read(file: &InputFile, needs_times: bool) -> Option<Self> {
        let file = file.open().ok()?;
        let kind = file.kind();
        let (segment, end) = match kind {
            FileKind::Other => return None,
            FileKind::Recording => recording::read_ends(UntilTruncation(file.reader))?,
            FileKind::Trace if needs_times => {
                let mut first = None;
                let summary = trace::read(file.reader, |record| {
                    if let Record::Segment(segment) = record {
                        first = Some(segment);
                    }
                });
                (first?, summary.ok()?.duration)
            }
            FileKind::Trace => {
                let mut head = Vec::new();
                // What comes before any damage may still name the host.
                let _ = file.reader.take(TRACE_HEAD_BYTES).read_to_end(&mut head);
                let host = trace::host_in(&head).unwrap_or_default();
                return Some(Self { host, is_trace: true, times: None });
            }
        };
        let origin = segment.unix_origin;
        let [start, end] = [segment.start, end].map(|time| time.saturating_add(origin));
        let times = Some(WallTimes { origin, covered: Period { start, end } });
        Some(Self { host: segment.host, is_trace: kind == FileKind::Trace, times })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recordings(files: &[(&str, u64, u64, u64)]) -> Previews {
        let preview = |&(host, origin, start, end): &(&str, u64, u64, u64)| Preview {
            host: host.into(),
            is_trace: false,
            times: Some(WallTimes { origin, covered: Period { start, end } }),
        };
        Previews(files.iter().map(preview).collect())
    }

    #[test]
    fn files_that_overlap_share_a_clock_and_later_ones_start_again() {
        let files = [("b", 103, 103, 120), ("a", 100, 100, 110), ("a", 900, 900, 910)];
        assert_eq!(recordings(&files).clock_offsets(), [(1, 0), (0, 3), (2, 0)]);
    }

    #[test]
    fn only_an_overlapping_part_of_the_same_run_is_a_duplicate() {
        let early_copy = ("a", 100, 100, 105);
        let whole = ("a", 100, 100, 110);
        let later_part = ("a", 100, 150, 160);
        let other_host = ("b", 100, 100, 110);
        assert_eq!(recordings(&[early_copy, whole, later_part, other_host]).duplicates(), [(0, 1)]);
    }
}
