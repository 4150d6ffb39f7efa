//! Separates what a job does once, to get ready, from what it does in its training loop.
//!
//! Building, loading, moving or compiling a model is start-up on a line that does it only once. If the
//! recording has the job's first use of CUDA, so is all that it does only until its first step ends.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    analysis::{Period, Place, Profile},
    frameworks::is_setting_up,
    recording::{Activity, Detail, Frame, SECOND, Site},
};

/// The first step has ended once this percentage of the loop's launches has been seen before.
const WARM_UP_PERCENT: u128 = 75;
/// A stack that launches so often and for so long is in a loop, even if a later loop is far longer.
const MIN_STEPS: u64 = 10;
const MIN_LOOP_TIME: u64 = SECOND;
/// A framework's set-up that overlaps no more than one part in so many of the loop was done once.
const ONE_OFF_SHARE: u64 = 4;

pub struct Startup<'a> {
    profile: &'a Profile,
    /// By process.
    loops: FxHashMap<u32, Loop>,
    /// The user's lines, each with its process, at which a framework sets something up once.
    one_off_lines: FxHashSet<(u32, Option<&'a Frame>)>,
}

struct Loop {
    /// From the end of its first step.
    period: Period,
    /// Whether the recording has the process's first use of CUDA, and so all that led up to the loop.
    was_seen_to_start: bool,
}

impl<'a> Startup<'a> {
    /// `paused` has the sites at which launching paused.
    pub fn new(profile: &'a Profile, paused: impl Iterator<Item = &'a Site>) -> Self {
        let mut by_stack = FxHashMap::<_, (Period, u64)>::default();
        let mut lines = FxHashMap::<_, Period>::default();
        let mut add_line = |site: &'a Site, span: Period| {
            let line = Place::own_line(&site.stack, &profile.ownership);
            let key = (process_of(profile, site), line);
            lines.entry(key).and_modify(|all| *all = all.join(span)).or_insert(span);
        };
        for ((site, detail), tally) in &profile.by_site {
            match (site.activity, tally.span) {
                (Activity::Launch, Some(span)) => {
                    // Hidden frames must not change the answer.
                    let key = (
                        process_of(profile, site),
                        site.thread,
                        site.stack.hiding_native(),
                        detail,
                    );
                    let (all, count) = by_stack.entry(key).or_insert((span, 0));
                    *all = all.join(span);
                    *count = count.saturating_add(tally.total.count);
                }
                (Activity::Copy | Activity::Synchronize, Some(span))
                    if is_setting_up(&site.stack) =>
                {
                    add_line(site, span);
                }
                _ => {}
            }
        }
        for site in paused.filter(|site| is_setting_up(&site.stack)) {
            profile
                .span_of(site, Detail::default())
                .into_iter()
                .for_each(|span| add_line(site, span));
        }
        let mut launches = FxHashMap::<u32, Vec<_>>::default();
        for ((process, ..), launched) in by_stack {
            launches.entry(process).or_default().push(launched);
        }
        let find = |(process, launches)| (process, Loop::find(profile, process, launches));
        let loops = FxHashMap::from_iter(launches.into_iter().map(find));
        lines.retain(|(process, _), span| match loops.get(process) {
            Some(Loop { period, .. }) => {
                span.clip(*period).length() <= period.length() / ONE_OFF_SHARE
            }
            None => true,
        });
        Self { profile, loops, one_off_lines: lines.into_keys().collect() }
    }

    /// When a process's loop had made its first step, if the recording has what came before.
    pub fn end(&self, process: u32) -> Option<u64> {
        let found = self.loops.get(&process).filter(|found| found.was_seen_to_start)?;
        Some(found.period.start)
    }

    /// How long a process ran from then on.
    pub fn time_after(&self, process: u32) -> u64 {
        let end = self.profile.names.processes.get(&process).and_then(|process| process.end);
        let start = self.end(process).unwrap_or(0);
        Period { start, end: end.unwrap_or(u64::MAX) }.clip(self.profile.period()).length()
    }

    /// Whether what took place at `site`, all within `span`, is no part of the loop.
    pub fn covers(&self, site: &Site, span: Option<Period>) -> bool {
        self.is_before_loop(site, span) || self.is_one_off(site)
    }

    pub fn is_before_loop(&self, site: &Site, span: Option<Period>) -> bool {
        let end = self.end(process_of(self.profile, site));
        end.zip(span).is_some_and(|(end, span)| span.end <= end)
    }

    /// Whether a framework sets something up here, as `model.cuda()` does, and does so only once.
    pub fn is_one_off(&self, site: &Site) -> bool {
        let line = || Place::own_line(&site.stack, &self.profile.ownership);
        !self.one_off_lines.is_empty()
            && is_setting_up(&site.stack)
            && self.one_off_lines.contains(&(process_of(self.profile, site), line()))
    }
}

impl Loop {
    /// Each of a process's launching stacks comes with when it launched, and how often.
    fn find(profile: &Profile, process: u32, mut launches: Vec<(Period, u64)>) -> Self {
        let longest = launches.iter().map(|(span, _)| span.length()).max().unwrap_or(0);
        launches.retain(|&(span, count)| {
            span.length() >= longest / 2 || span.length() >= MIN_LOOP_TIME && count >= MIN_STEPS
        });
        launches.sort_unstable();
        let end = launches.iter().map(|(span, _)| span.end).max().unwrap_or(0);
        // Of several loops in a row, the first ends the set-up.
        let (earliest, _) = launches[0];
        let first = earliest.start;
        launches.retain(|(span, _)| span.start - first <= earliest.length() / 2);
        let all: u128 = launches.iter().map(|&(_, count)| u128::from(count)).sum();
        let mut seen = 0;
        let last_new = launches.iter().find(|&&(_, count)| {
            seen += u128::from(count);
            seen * 100 >= all * WARM_UP_PERCENT
        });
        let start = last_new.map_or(first, |(span, _)| span.start);
        let before = Period { end: first, ..profile.period() };
        let mut contexts = profile.names.contexts_of(process);
        let was_seen_to_start = contexts.clone().all(|made| made.site.thread != 0)
            && contexts.any(|made| before.contains(made.what.start));
        Self { period: Period { start, end }, was_seen_to_start }
    }
}

fn process_of(profile: &Profile, site: &Site) -> u32 {
    profile.names.threads.get(&site.thread).map_or(0, |thread| thread.process)
}
