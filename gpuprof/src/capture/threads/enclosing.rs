//! Times the calls that may have driver calls inside them, as a framework's functions do.
//!
//! They are only counted and timed. The thread's states go on beneath them.

use crate::{
    capture::sink::RecordBuffer,
    recording::{Detail, Site},
};

/// Deeper recursion is counted, but not timed.
const MAX_DEPTH: usize = 64;

struct OpenCall {
    site: Site,
    stack_pointer: u64,
    start: u64,
}

/// The outermost first.
#[derive(Default)]
pub struct EnclosingCalls(Vec<OpenCall>);

impl EnclosingCalls {
    /// `stack_pointer` is `None` if the return will not be seen.
    pub fn called(
        &mut self,
        site: Site,
        stack_pointer: Option<u64>,
        start: u64,
        sink: &mut RecordBuffer,
    ) {
        match stack_pointer.filter(|_| self.0.len() < MAX_DEPTH) {
            Some(stack_pointer) => self.0.push(OpenCall { site, stack_pointer, start }),
            None => sink.add_call(site, Detail::default(), start, 0),
        }
    }

    /// Some probed function has returned, which ends all calls from at or below `stack_pointer`.
    pub fn returned(&mut self, stack_pointer: u64, time: u64, sink: &mut RecordBuffer) {
        while let Some(call) = self.0.pop_if(|call| call.stack_pointer <= stack_pointer) {
            let duration = time.saturating_sub(call.start);
            sink.add_call(call.site, Detail::default(), call.start, duration);
        }
    }

    /// Unless `are_running`, they may have returned unseen, and so get no time.
    pub fn close(&mut self, time: u64, are_running: bool, sink: &mut RecordBuffer) {
        self.returned(u64::MAX, if are_running { time } else { 0 }, sink);
    }
}
