//! Says what a thread was doing in some gaps, such as those between a GPU's operations.
//!
//! That time never goes to an idle helper, or to a thread that joins the training loop. If the loop
//! is itself in a `join`, it goes to the threads or children that end there, or else to the one at work.

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    analysis::{
        names::Names,
        period::{Period, split},
    },
    frameworks::IdleReason,
    recording::{Activity, MILLISECOND, Site, Stack, Sum, Wait},
};

/// A damaged file may have a cycle among its parents.
const MAX_ANCESTORS: usize = 16;
const MAX_JOINED: usize = 256;
/// A thread ends a moment after it has woken the one that joins it.
const EXIT_DELAY: u64 = 5 * MILLISECOND;

/// One thread's states, each list in the order of their starts once sorted.
#[derive(Default)]
struct States {
    /// Those with a known start and end, which never overlap.
    timed: Vec<(Period, Site)>,
    open: Option<(Period, Site)>,
    /// Those that took up only this share of their period.
    summed: Vec<(Period, Site, f64)>,
    longest_sum: u64,
}

/// What the job's threads have lately been doing.
#[derive(Default)]
pub struct RecentThreadStates(FxHashMap<u32, States>);

/// A part of some gaps, which lies in `period`. `site` is `None` if no state explains it.
pub struct GapPart {
    pub site: Option<Site>,
    pub period: Period,
    pub time: u64,
}

/// Gaps that lie close together, in order.
#[derive(Clone, Default)]
pub struct Gaps {
    /// Each with the total length of those before it.
    periods: Vec<(Period, u64)>,
    total: u64,
}

impl Gaps {
    pub fn push(&mut self, gap: Period) {
        self.periods.push((gap, self.total));
        self.total = self.total.saturating_add(gap.length());
    }

    /// `taken` must be in order, and not overlap.
    fn without(&self, taken: &[Period]) -> Self {
        let mut rest = Self::default();
        for (gap, _) in &self.periods {
            let later = &taken[taken.partition_point(|period| period.end <= gap.start)..];
            gap.outside(later).into_iter().for_each(|part| rest.push(part));
        }
        rest
    }

    pub fn span(&self) -> Period {
        let ends = self.periods.first().zip(self.periods.last());
        ends.map_or(Period { start: 0, end: 0 }, |((first, _), (last, _))| Period {
            start: first.start,
            end: last.end,
        })
    }

    pub fn within(&self, period: Period) -> u64 {
        let before = |time| {
            let begun = &self.periods[..self.periods.partition_point(|gap| gap.0.start < time)];
            begun.last().map_or(0, |(gap, earlier)| earlier + gap.cut(time).0.length())
        };
        before(period.end).saturating_sub(before(period.start))
    }
}

impl RecentThreadStates {
    pub fn add_sum(&mut self, sum: &Sum) {
        let states = self.0.entry(sum.site.thread).or_default();
        let (period, density) = Period::of_sum(sum);
        states.longest_sum = states.longest_sum.max(period.length());
        states.summed.push((period, sum.site.clone(), density));
    }

    pub fn add_wait(&mut self, wait: &Wait) {
        let states = self.0.entry(wait.site.thread).or_default();
        let period = Period { start: wait.start, end: wait.end.unwrap_or(u64::MAX) };
        states.open = Some((period, wait.site.clone()));
        states.timed.extend(states.open.take_if(|_| wait.end.is_some()));
    }

    pub fn len(&self) -> usize {
        self.0.values().map(|states| states.timed.len() + states.summed.len()).sum()
    }

    /// Call before [`Self::explain`].
    pub fn sort(&mut self) {
        for states in self.0.values_mut() {
            states.timed.sort_by_key(|state| state.0);
            states.summed.sort_by_key(|state| state.0);
        }
    }

    pub fn forget_before(&mut self, time: u64) {
        self.0.retain(|_, states| {
            states.timed.retain(|state| state.0.end > time);
            states.summed.retain(|state| state.0.end > time);
            !states.timed.is_empty() || !states.summed.is_empty() || states.open.is_some()
        });
    }

    /// The waits of `thread` that touch `span`, and are long enough to have been timed.
    pub fn waits(&self, thread: u32, span: Period) -> impl Iterator<Item = &(Period, Site)> {
        self.0.get(&thread).into_iter().flat_map(move |states| states.timed_during(span))
    }

    /// Divides the gaps among the states that `thread` was in. While it was idle or did not exist yet,
    /// the time goes to the threads that it works for. In a `join`, it goes to the joined thread.
    pub fn explain(&self, gaps: &Gaps, thread: u32, names: &Names) -> Vec<GapPart> {
        let mut explained = Vec::new();
        let mut left = gaps.total;
        let whole = gaps.span();
        let mut gaps = Cow::Borrowed(gaps);
        let mut asked = FxHashSet::default();
        let mut next = vec![thread];
        let mut join = None;
        let mut served_threads = served_threads(thread, names);
        while let Some(thread) = next.pop().or_else(|| served_threads.next()) {
            let Some(states) = self.0.get(&thread).filter(|_| asked.insert(thread)) else {
                continue;
            };
            let parts = states.during(&gaps, thread, names);
            for ((site, period), time) in
                split(left.min(gaps.total), parts).filter(|((site, _), _)| site.is_some())
            {
                left -= time;
                explained.push(GapPart { site, period, time });
            }
            if left == 0 {
                return explained;
            }
            let timed = || states.timed_during(gaps.span());
            let joins =
                timed().filter(|(_, site)| names.rest_at(site) == Some(IdleReason::Joining));
            let joins = Vec::from_iter(joins);
            // A loop's time counts where it launches.
            if !joins.is_empty() && join.is_none() && !names.has_loop_below(thread) {
                let periods = Vec::from_iter(joins.iter().map(|&&(period, _)| period));
                next = self.joined_by(thread, &periods, &gaps, names);
                let longest = joins.iter().max_by_key(|(period, _)| gaps.within(*period));
                join = longest.map(|(_, site)| site.clone());
                // What the others did says nothing of the time outside those waits.
                gaps = Cow::Owned(gaps.without(&whole.outside(&periods)));
                continue;
            }
            let own = timed().filter(|(_, site)| names.can_explain_idle_gpu(site));
            gaps = Cow::Owned(gaps.without(&Vec::from_iter(own.map(|&(period, _)| period))));
        }
        // The thread that it joined was not seen, so the wait itself is all that is known.
        let joining = if join.is_some() { left.min(gaps.total) } else { 0 };
        explained.extend((joining > 0).then_some(GapPart {
            site: join,
            period: whole,
            time: joining,
        }));
        explained.push(GapPart { site: None, period: whole, time: left - joining });
        explained
    }

    /// The threads or children that `joiner` waits for in `joins`, which are in order: those that
    /// end there, the latest last. Failing that, the only one at work, or the one that ran most.
    fn joined_by(&self, joiner: u32, joins: &[Period], gaps: &Gaps, names: &Names) -> Vec<u32> {
        let Some((own, _)) = names.owner(joiner) else { return Vec::new() };
        let is_below = |thread: u32| {
            names.owner(thread).is_some_and(|(process, _)| {
                process.key == own.key || process.parent == own.key && names.is_main_thread(thread)
            })
        };
        let others = self.0.iter().filter(|&(&thread, _)| thread != joiner && is_below(thread));
        let ends = others
            .clone()
            .filter_map(|(&thread, _)| Some((names.threads.get(&thread)?.end?, thread)));
        let ends_in_join = |&(end, _): &(u64, u32)| {
            let begun = &joins[..joins.partition_point(|join| join.start < end)];
            begun.last().is_some_and(|join| end <= join.end.saturating_add(EXIT_DELAY))
        };
        let mut ended = Vec::from_iter(ends.filter(ends_in_join));
        if !ended.is_empty() {
            ended.sort_unstable();
            let latest = ended.iter().skip(ended.len().saturating_sub(MAX_JOINED));
            return latest.map(|&(_, thread)| thread).collect();
        }
        let at_work = Vec::from_iter(others.filter_map(|(&thread, states)| {
            let parts = states.during(gaps, thread, names).into_iter();
            let parts = parts.filter_map(|((site, _), time)| Some((site?, time)));
            let python =
                parts.filter(|(site, time)| *time > 0 && site.stack.to_python_line().depth() > 0);
            let running =
                python.map(|(site, time)| if site.activity.is_blocked() { 0 } else { time });
            Some((running.reduce(u64::saturating_add)?, thread))
        }));
        let busiest = at_work.iter().copied().max();
        let busiest =
            busiest.filter(|&(running, _)| at_work.len() == 1 || running > gaps.total / 10);
        Vec::from_iter(busiest.map(|(_, thread)| thread))
    }
}

impl States {
    fn timed_during(&self, span: Period) -> impl Iterator<Item = &(Period, Site)> {
        let later =
            &self.timed[self.timed.partition_point(|(period, _)| period.end <= span.start)..];
        later.iter().take_while(move |(period, _)| period.start < span.end).chain(&self.open)
    }

    /// `None` is the time that this thread does not account for.
    fn during(
        &self,
        gaps: &Gaps,
        thread: u32,
        names: &Names,
    ) -> Vec<((Option<Site>, Period), u64)> {
        let span = gaps.span();
        let timed = self.timed_during(span).map(|(period, site)| (site, period.clip(span)));
        let mut parts =
            Vec::from_iter(timed.map(|(site, period)| ((site, period), gaps.within(period))));
        // Samples that lie near say nothing of a time when the thread did not exist.
        let alive = names.threads.get(&thread).map_or(gaps.total, |thread| {
            gaps.within(Period { start: thread.start, end: thread.end.unwrap_or(u64::MAX) })
        });
        let rest =
            alive.saturating_sub(parts.iter().map(|&(_, time)| time).fold(0, u64::saturating_add));
        parts
            .extend(split(rest, self.summed_during(gaps)).map(|(site, time)| ((site, span), time)));

        let rest = gaps
            .total
            .saturating_sub(parts.iter().map(|&(_, time)| time).fold(0, u64::saturating_add));
        let somewhere = Site { thread, stack: Stack::default(), activity: Activity::Running };
        let unseen = (names.is_main_thread(thread) && rest < gaps.total).then_some(somewhere);
        let own = |site: &Site| names.can_explain_idle_gpu(site).then(|| site.clone());
        let parts = parts.into_iter().map(|((site, period), time)| ((own(site), period), time));
        parts.chain([((unseen, span), rest)]).collect()
    }

    /// With weights. Samples are sparse, so if none touches a gap, those around it are used.
    fn summed_during(&self, gaps: &Gaps) -> Vec<(&Site, u64)> {
        let span = gaps.span();
        let earliest = span.start.saturating_sub(self.longest_sum.saturating_mul(2));
        let latest = span.end.saturating_add(self.longest_sum);
        let near =
            &self.summed[self.summed.partition_point(|(period, ..)| period.start < earliest)..];
        // A brief wait for the GPU lasts about as long as the GPU is busy.
        let near = near.iter().take_while(|(period, ..)| period.start < latest);
        let near = near.filter(|(_, site, _)| site.activity != Activity::WaitingForGpu);
        let weighed = |time: &dyn Fn(Period) -> u64| {
            let weights = near
                .clone()
                .map(|(period, site, density)| (site, (time(*period) as f64 * density) as u64));
            Some(Vec::from_iter(weights.filter(|&(_, weight)| weight > 0)))
                .filter(|all| !all.is_empty())
        };
        weighed(&|period| gaps.within(period))
            .or_else(|| weighed(&Period::length))
            .unwrap_or_default()
    }
}

/// A thread works for its process's loops and its main thread, and those for its parent's.
fn served_threads(thread: u32, names: &Names) -> impl Iterator<Item = u32> {
    let own = names.owner(thread).map(|(process, _)| process).into_iter();
    let processes = own.flat_map(|process| [process].into_iter().chain(names.ancestors(process)));
    processes
        .take(MAX_ANCESTORS)
        .flat_map(|process| names.loop_threads(process.key).chain(names.main_thread(process.key)))
}
