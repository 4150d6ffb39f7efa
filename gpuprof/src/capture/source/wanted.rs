//! Picks the lines that matter: all of the user's own, and the heavy ones in libraries.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    frameworks::{CodeOwner, Ownership},
    recording::{Frame, FrameKind, MILLISECOND, Record, Site, Stack, WithSite},
};

/// So many lines are taken on either side.
const OWN_CONTEXT: u32 = 5;
const LIBRARY_CONTEXT: u32 = 2;
/// A library's line must be innermost for this long, and for this part of the recording.
const HEAVY: u64 = 20 * MILLISECOND;
const HEAVY_PART: u64 = 1000;
const MAX_REMEMBERED: usize = 50_000;

pub struct LineRequest {
    pub frame: Frame,
    pub context: u32,
}

#[derive(Default)]
pub struct LineRequests {
    /// The key of each thread's process.
    processes: FxHashMap<u32, u32>,
    /// By process, stacks whose own lines have been asked for.
    seen: FxHashSet<(u32, Stack)>,
    /// Of library lines, since they were last asked for.
    weights: FxHashMap<Frame, u64>,
    ownership: Ownership,
}

impl LineRequests {
    /// The lines that these records add, each with the key of a process that ran it.
    pub fn find(&mut self, records: &[Record], now: u64) -> Vec<(u32, LineRequest)> {
        let mut wants = Vec::new();
        let mut ended = Vec::new();
        for record in records {
            let (site, weight) = match record {
                Record::Thread(thread) => {
                    self.processes.insert(thread.key, thread.process);
                    ended.extend(thread.end.map(|_| thread.key));
                    continue;
                }
                Record::Sum(sum) => (&sum.site, sum.weighted_duration()),
                // One that is still open may never be heard of again.
                Record::Wait(wait) => {
                    (&wait.site, wait.end.map_or(now, |end| end.saturating_sub(wait.start)))
                }
                Record::Allocation(WithSite { site, .. })
                | Record::Context(WithSite { site, .. })
                | Record::TensorGroup(WithSite { site, .. })
                | Record::TensorFailure(WithSite { site, .. })
                | Record::Operation(WithSite { site, .. }) => (site, 0),
                _ => continue,
            };
            let Some(&process) = self.processes.get(&site.thread) else { continue };
            self.find_own(process, &site.stack, &mut wants);
            wants.extend(self.weigh(site, weight, now).map(|want| (process, want)));
        }
        for thread in ended {
            self.processes.remove(&thread);
        }
        if self.seen.len() + self.weights.len() > MAX_REMEMBERED {
            (self.seen, self.weights) = Default::default();
        }
        wants
    }

    fn find_own(&mut self, process: u32, mut stack: &Stack, wants: &mut Vec<(u32, LineRequest)>) {
        stack = stack.hiding_native().to_python_line();
        if !self.seen.contains(&(process, stack.clone())) && self.ownership.learn(stack) {
            self.seen.clear();
        }
        while let Some((frame, caller)) = stack.split()
            && self.seen.insert((process, stack.clone()))
        {
            if has_source(frame) && self.ownership.author_of(&frame.file) != CodeOwner::Library {
                wants.push((process, LineRequest { frame: frame.clone(), context: OWN_CONTEXT }));
            }
            stack = caller;
        }
    }

    fn weigh(&mut self, site: &Site, weight: u64, now: u64) -> Option<LineRequest> {
        let (frame, _) = site.stack.to_python_line().split().filter(|_| weight > 0)?;
        if !has_source(frame) || self.ownership.author_of(&frame.file) != CodeOwner::Library {
            return None;
        }
        let total = self.weights.entry(frame.clone()).or_default();
        *total += weight;
        if *total < HEAVY.max(now / HEAVY_PART) {
            return None;
        }
        *total = 0;
        Some(LineRequest { frame: frame.clone(), context: LIBRARY_CONTEXT })
    }
}

/// Code that comes from no file has a name such as `<string>` or `<eval_with_key>.3`.
pub fn names_file(file: &str) -> bool {
    !file.is_empty() && !file.starts_with('<')
}

fn has_source(frame: &Frame) -> bool {
    frame.kind == FrameKind::Python && frame.line > 0 && names_file(&frame.file)
}
