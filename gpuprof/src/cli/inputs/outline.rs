//! A first look at several files: their hosts, their places on the wall clock, and which are copies.

use std::{cmp::Reverse, convert::Infallible, io::Read};

use rustc_hash::FxHashSet;

use super::{
    Input, Inputs, duplicate,
    open::{UpToCut, open},
    parallel,
};
use crate::{
    analysis::Period,
    import::trace,
    recording::{self, Record},
};

/// Enough of a trace to find its host in.
const HEAD: u64 = 256 << 10;

/// Empty for a file that has none of this, or cannot be read. Reading it will say why.
#[derive(Default)]
struct Outline {
    host: String,
    is_trace: bool,
    /// On the wall clock: its time zero, and what it covers.
    times: Option<(u64, Period)>,
}

impl Inputs<'_> {
    pub(super) fn line_up(&mut self) {
        let selection = self.shared.selection();
        let needs_times = self.needs.common_clock || selection.from.or(selection.to).is_some();
        let mut outlines = Vec::new();
        let Ok(()) = parallel::in_order(
            &self.files,
            needs_times,
            |it| outline(it, needs_times).unwrap_or_default(),
            |_, outline| {
                outlines.push(outline);
                Ok::<_, Infallible>(())
            },
        );
        let hosts = outlines.iter().map(|it| &it.host).filter(|host| !host.is_empty());
        self.has_several_hosts = FxHashSet::from_iter(hosts).len() > 1;
        self.has_traces = outlines.iter().any(|it| it.is_trace);
        for (index, offset) in offsets(&outlines) {
            self.files[index].offset = offset;
        }
        let mut is_kept = vec![true; outlines.len()];
        for (copy, original) in copies(&outlines) {
            self.left_out.push(duplicate(&self.files[copy].path, &self.files[original].path));
            is_kept[copy] = false;
        }
        let mut is_kept = is_kept.into_iter();
        self.files.retain(|_| is_kept.next() == Some(true));
    }
}

/// A trace's times take a whole reading to find.
fn outline(input: &Input, needs_times: bool) -> Option<Outline> {
    let (start, file) = open(&input.path, input.copy.as_ref()).ok()?;
    let is_trace = trace::is_json(&start);
    let (segment, end) = if recording::is_recording(&start) {
        recording::read_ends(UpToCut(file))?
    } else if is_trace && needs_times {
        let mut first = None;
        let keep = |record| {
            if let Record::Segment(segment) = record {
                first = Some(segment);
            }
        };
        let end = trace::read(file, keep).ok()?.duration;
        (first?, end)
    } else {
        let mut head = Vec::new();
        let _ = file.take(if is_trace { HEAD } else { 0 }).read_to_end(&mut head);
        return Some(Outline {
            host: trace::host_in(&head).unwrap_or_default(),
            is_trace,
            times: None,
        });
    };
    let [start, end] = [segment.start, end].map(|time| time.saturating_add(segment.unix_origin));
    Some(Outline {
        host: segment.host,
        is_trace,
        times: Some((segment.unix_origin, Period { start, end })),
    })
}

/// Files that overlap count from the earliest's zero. Those of another day would only leave a gap.
fn offsets(outlines: &[Outline]) -> Vec<(usize, u64)> {
    let timed = outlines.iter().enumerate().filter_map(|(index, it)| Some((index, it.times?)));
    let mut timed = Vec::from_iter(timed);
    timed.sort_by_key(|(_, (origin, _))| *origin);
    let mut zero = 0;
    let mut until = None;
    let offset = |(index, (origin, period)): (usize, (u64, Period))| {
        if until < Some(origin) {
            zero = origin;
        }
        until = until.max(Some(period.end));
        (index, origin - zero)
    };
    timed.into_iter().map(offset).collect()
}

/// Each recording that shares time with one by the same recorder that ends later, and that one.
fn copies(outlines: &[Outline]) -> Vec<(usize, usize)> {
    let recordings = outlines.iter().enumerate().filter(|(_, it)| !it.is_trace);
    let mut all = Vec::from_iter(
        recordings.filter_map(|(index, it)| Some(((&it.host, it.times?.0), it.times?.1, index))),
    );
    all.sort_by_key(|&(recorder, period, index)| {
        (recorder, Reverse(period.end), period.start, index)
    });
    let mut copies = Vec::new();
    for same in all.chunk_by(|a, b| a.0 == b.0) {
        let mut kept = Vec::<(Period, usize)>::new();
        for &(_, period, index) in same {
            match kept
                .iter()
                .find(|it| it.0.start == period.start || it.0.clip(period).length() > 0)
            {
                Some(&(_, original)) => copies.push((index, original)),
                None => kept.push((period, index)),
            }
        }
    }
    copies.sort_unstable();
    copies
}
