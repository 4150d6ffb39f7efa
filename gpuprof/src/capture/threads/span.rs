//! A stretch of one thread's time in one state.

use crate::{
    capture::sink::RecordBuffer,
    recording::{LONG_WAIT, Record, Site, Wait},
};

pub struct Span {
    pub site: Site,
    pub start: u64,
    /// Whether the recording already shows it as an open wait.
    pub is_announced: bool,
}

impl Span {
    pub fn new(site: Site, start: u64) -> Self {
        Self { site, start, is_announced: false }
    }

    /// Records it as a wait that has not ended, unless that is done.
    pub fn announce(&mut self, sink: &mut RecordBuffer) {
        if !std::mem::replace(&mut self.is_announced, true) {
            sink.push(Record::Wait(Wait { site: self.site.clone(), start: self.start, end: None }));
        }
    }

    /// Records it as a wait. One that was announced must be closed by a timed event, however short.
    pub fn end(self, end: u64, sink: &mut RecordBuffer) {
        let Self { site, start, is_announced } = self;
        if is_announced || end - start > LONG_WAIT {
            sink.push(Record::Wait(Wait { site, start, end: Some(end) }));
        } else if end > start {
            sink.add(site, start, 1, end - start);
        }
    }
}
