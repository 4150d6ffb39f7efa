//! A profile's totals by thread, stack and activity.

use rustc_hash::FxHashMap;

use super::{
    period::Period,
    prune,
    series::Scope,
    table::{BATCH, Table},
    tally::{CpuSplit, Tally, Total},
};
use crate::recording::{Activity, Detail, Frame, Site, Stack};

type Key = (Site, Detail);

#[derive(Default)]
pub struct SiteTotals {
    scope: Scope,
    table: Table<Key, Tally>,
    /// The table is updated in batches, and does not have these yet.
    pending: Vec<(Key, Pending)>,
    /// Without the CUDA calls that failed.
    by_activity: FxHashMap<Activity, Total>,
    unsampled: u64,
}

struct Pending {
    total: Total,
    cpu: CpuSplit,
    period: Period,
    weight: u64,
}

impl SiteTotals {
    pub fn iter(&self) -> indexmap::map::Iter<'_, Key, Tally> {
        self.table.iter()
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.table.keys()
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Tally> {
        self.table.get(key)
    }

    pub(super) fn total(&self, activity: Activity) -> Total {
        self.by_activity.get(&activity).copied().unwrap_or_default()
    }

    pub(super) fn unsampled(&self) -> u64 {
        self.unsampled
    }

    pub(super) fn set_scope(&mut self, scope: Scope) {
        self.scope = scope;
    }

    /// Counts the part of `total` that lies in the window. `full_stack` still has its native frames.
    pub(super) fn add(&mut self, key: Key, period: Period, total: Total, full_stack: &Stack) {
        let (site, detail) = &key;
        let Some(inside) = total.within(self.scope.window, period) else { return };
        if site.activity == Activity::Running
            && *site.stack.split().map_or("", |(frame, _)| &frame.name) == *Frame::TOO_BRIEF
        {
            self.unsampled = self.unsampled.saturating_add(inside.duration);
        }
        add_to_activity(&mut self.by_activity, site, detail, inside);
        let weight = match site.activity {
            Activity::Copy => total.bytes,
            activity if activity.is_state() => total.duration,
            _ => total.count,
        };
        let cpu = match site.activity {
            Activity::Running => CpuSplit::of(full_stack, inside.duration),
            _ => CpuSplit::default(),
        };
        self.pending.push((key, Pending { total: inside, cpu, period, weight }));
        if self.pending.len() == BATCH {
            self.flush();
        }
    }

    /// Call before reading the entries.
    pub(super) fn flush(&mut self) {
        self.table.update(&mut self.pending, |tally, pending| {
            tally.total.add(pending.total);
            tally.cpu.add(pending.cpu);
            tally.widen(pending.period);
            tally.series.add(self.scope, pending.period.into(), pending.weight);
        });
    }

    /// Returns whether it merged any stacks.
    pub(super) fn prune(&mut self) -> bool {
        self.flush();
        let lightest = prune::take_lightest(
            &mut *self.table,
            |(site, _)| site.stack.depth(),
            |tally| tally.total.duration,
        );
        let has_merged = !lightest.is_empty();
        for ((site, detail), tally) in lightest {
            let site = Site { stack: prune::placeholder(), ..site };
            self.table.entry((site, detail)).or_default().absorb(tally);
        }
        has_merged
    }

    /// Gives sites that differ only in hidden frames one span, as if they were one site.
    pub(super) fn join_spans(&mut self) {
        let plain = |(site, detail): &Key| {
            (Site { stack: site.stack.hiding_native().clone(), ..*site }, *detail)
        };
        let mut spans = FxHashMap::<Key, Period>::default();
        for (key, span) in self.table.iter().filter_map(|(key, tally)| Some((key, tally.span?))) {
            spans.entry(plain(key)).and_modify(|all| *all = all.join(span)).or_insert(span);
        }
        for (key, tally) in self.table.iter_mut() {
            tally.span = spans.get(&plain(key)).copied();
        }
    }

    pub(super) fn retain_threads(&mut self, is_kept: impl Fn(u32) -> bool) {
        self.table.retain(|(site, _), _| is_kept(site.thread));
        self.by_activity.clear();
        for ((site, detail), tally) in &self.table {
            add_to_activity(&mut self.by_activity, site, detail, tally.total);
        }
    }

    /// Each thread, with the Python stack in which it spent the most time.
    pub(super) fn heaviest_stacks(&self) -> impl Iterator<Item = (u32, &Stack)> {
        let mut heaviest = FxHashMap::<u32, (u64, &Stack)>::default();
        for ((site, _), tally) in &self.table {
            let time = tally.total.duration;
            if site.activity.is_state()
                && heaviest.get(&site.thread).is_none_or(|&(most, _)| time > most)
                && site.stack.to_python_line().depth() > 0
            {
                heaviest.insert(site.thread, (time, &site.stack));
            }
        }
        heaviest.into_iter().map(|(thread, (_, stack))| (thread, stack))
    }
}

impl<'a> IntoIterator for &'a SiteTotals {
    type Item = (&'a Key, &'a Tally);
    type IntoIter = indexmap::map::Iter<'a, Key, Tally>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

fn add_to_activity(
    totals: &mut FxHashMap<Activity, Total>,
    site: &Site,
    detail: &Detail,
    total: Total,
) {
    if detail.status == 0 || site.activity == Activity::Ioctl {
        totals.entry(site.activity).or_default().add(total);
    }
}
