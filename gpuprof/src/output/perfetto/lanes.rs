//! Lays slices out. On one track they must nest, so those that overlap go to another of the same
//! name, which Perfetto shows in the same row.

use super::{
    wire::Track,
    writer::{Value, Writer},
};
use crate::analysis::Period;

pub struct Lanes {
    template: Track,
    lanes: Vec<Lane>,
}

pub struct Lane {
    track: u64,
    /// Where its last slices end.
    pub until: u64,
    /// The open slices, which the next stack may extend, outermost first.
    open: Vec<String>,
}

impl Lanes {
    pub fn new(parent: u64, name: String) -> Self {
        Self { template: Track { parent, name, ..Track::default() }, lanes: Vec::new() }
    }

    /// The first that has nothing after `time`.
    pub fn free_at(&mut self, time: u64, writer: &mut Writer<'_>) -> &mut Lane {
        let index = self.lanes.iter().position(|lane| lane.until <= time).unwrap_or_else(|| {
            let track = writer.track(self.template.clone());
            self.lanes.push(Lane { track, until: 0, open: Vec::new() });
            self.lanes.len() - 1
        });
        &mut self.lanes[index]
    }

    pub fn add(
        &mut self,
        period: Period,
        names: [&str; 2],
        details: &[(&str, Value<'_>)],
        writer: &mut Writer<'_>,
    ) {
        let lane = self.free_at(period.start, writer);
        writer.begin(lane.track, period.start, names, details);
        writer.end(lane.track, period.end);
        lane.until = period.end;
    }

    pub fn finish(&mut self, writer: &mut Writer<'_>) {
        self.lanes.iter_mut().for_each(|lane| lane.close(0, writer));
    }
}

impl Lane {
    /// Adds a slice for each frame. Frames shared with the previous stack extend their slices.
    pub fn add_stack(
        &mut self,
        period: Period,
        category: &str,
        frames: Vec<String>,
        writer: &mut Writer<'_>,
    ) {
        let shared =
            self.open.iter().zip(&frames).take_while(|(open, frame)| open == frame).count();
        self.close(if period.start == self.until { shared } else { 0 }, writer);
        for frame in &frames[self.open.len()..] {
            writer.begin(self.track, period.start, [category, frame], &[]);
        }
        (self.open, self.until) = (frames, period.end);
    }

    /// Ends all but the `kept` outermost slices.
    pub fn close(&mut self, kept: usize, writer: &mut Writer<'_>) {
        self.open.drain(kept..).for_each(|_| writer.end(self.track, self.until));
    }
}
