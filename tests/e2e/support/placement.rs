//! Compares the stacks under a GPU with the simulated driver's log.

use std::{collections::BTreeMap, fmt, ops::Range};

use super::{Folded, Row, Truth, truth::Entry};

/// Each frame is two steps, its function and its line, so a function stands above its lines.
type Path = Vec<String>;

fn logged_path(stack: &str) -> Path {
    stack.split([';', ':']).filter(|step| !step.is_empty()).map(String::from).collect()
}

fn shown_path(row: &Row) -> Path {
    let frames = row.frames.iter().skip_while(|frame| !frame.contains(" (pid ")).skip(1);
    let python = frames.filter(|frame| !frame.starts_with('['));
    let steps = python.flat_map(|frame| {
        let (function, place) = frame.trim_end_matches(')').split_once(" (").unwrap();
        [function].into_iter().chain(place.rsplit_once(':').map(|(_, line)| line))
    });
    steps.map(String::from).collect()
}

fn span(operation: &Entry) -> Range<u64> {
    let start = operation.get("start").parse().unwrap();
    start..start + operation.nanoseconds as u64
}

impl Truth {
    /// Microseconds by stack. Operations that run at once share that time equally, so these add up
    /// to the busy time.
    pub fn busy_times(&self) -> BTreeMap<String, f64> {
        let mut times = BTreeMap::new();
        for (entry, time) in self.0.iter().zip(self.busy_shares()).filter(|(_, time)| *time > 0.0) {
            *times.entry(entry.stack.clone()).or_default() += time;
        }
        times
    }

    /// The same for each entry.
    fn busy_shares(&self) -> Vec<f64> {
        let mut edges = Vec::new();
        let has_run = |entry: &Entry| entry.kind == "operation" && entry.nanoseconds > 0.0;
        for (index, operation) in self.0.iter().enumerate().filter(|(_, entry)| has_run(entry)) {
            let Range { start, end } = span(operation);
            edges.extend([(start, true, index), (end, false, index)]);
        }
        edges.sort();
        let mut shares = vec![0.0; self.0.len()];
        let mut running = Vec::<usize>::new();
        let mut since = 0;
        for (time, is_start, index) in edges {
            let share = (time - since) as f64 / 1000.0 / running.len() as f64;
            running.iter().for_each(|&index| shares[index] += share);
            since = time;
            if is_start {
                running.push(index);
            } else {
                running.retain(|&other| other != index);
            }
        }
        shares
    }

    /// What one would get who knew the exact GPU time between each two waits of the host.
    fn by_phases(&self) -> Vec<(Path, f64)> {
        let entries = Vec::from_iter(self.0.iter().zip(self.busy_shares()));
        let ends_phase = |entry: &Entry| entry.kind == "wait" && !entry.name.contains("Launch");
        let mut phases = Vec::<Vec<&(&Entry, f64)>>::new();
        let mut busy_until = 0;
        for between in entries.split(|(entry, _)| ends_phase(entry)) {
            let operations = Vec::from_iter(between.iter().filter(|(_, time)| *time > 0.0));
            let spans = Vec::from_iter(operations.iter().map(|(entry, _)| span(entry)));
            // A wait for one stream sets nothing apart if another's work runs on into what follows.
            match phases.last_mut().filter(|_| spans.iter().any(|span| span.start < busy_until)) {
                Some(phase) => phase.extend(operations),
                None if operations.is_empty() => {}
                None => phases.push(operations),
            }
            busy_until = spans.iter().map(|span| span.end).fold(busy_until, u64::max);
        }
        let phases = phases.iter().filter_map(|phase| {
            let paths = phase.iter().map(|(entry, _)| logged_path(&entry.stack));
            let common = paths.reduce(|mut common, path| {
                common.truncate(common.iter().zip(&path).take_while(|(a, b)| a == b).count());
                common
            })?;
            Some((common, phase.iter().map(|(_, time)| time).sum()))
        });
        phases.collect()
    }
}

/// All are shares of 1.
pub struct Placement {
    /// Of the time, what stands on a stack that is neither its true one nor a caller of that.
    pub wrong: f64,
    /// The mean depth of the time, against that of the true stacks.
    pub depth: f64,
    /// The same, had the time between each two waits been measured and put on its common caller.
    pub depth_by_waits: f64,
}

impl Placement {
    pub fn of(view: &Folded, truth: &Truth) -> Self {
        let times = truth.busy_times();
        let true_times =
            Vec::from_iter(times.iter().map(|(stack, &time)| (logged_path(stack), time)));
        let shown = Vec::from_iter(view.0.iter().map(|row| (shown_path(row), row.weight)));
        // An error in the total is not one of placement.
        let all = total(&true_times);
        let scale = (all / total(&shown)).min(1.0);

        // From the leaves up: a frame may show what it and its callees have had, and not shown yet.
        let mut unshown = BTreeMap::from_iter(true_times.iter().cloned());
        for (path, time) in &shown {
            *unshown.entry(path.clone()).or_default() -= time * scale;
        }
        let mut excess = 0.0;
        while let Some((mut path, time)) = unshown.pop_last() {
            if time < 0.0 {
                excess -= time;
            } else if path.pop().is_some() {
                *unshown.entry(path).or_default() += time;
            }
        }
        Self {
            wrong: excess / (total(&shown) * scale),
            depth: mean_depth(&shown) / mean_depth(&true_times),
            depth_by_waits: mean_depth(&truth.by_phases()) / mean_depth(&true_times),
        }
    }
}

fn total(times: &[(Path, f64)]) -> f64 {
    times.iter().map(|(_, time)| time).sum()
}

fn mean_depth(times: &[(Path, f64)]) -> f64 {
    times.iter().map(|(path, time)| path.len() as f64 * time).sum::<f64>() / total(times)
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [wrong, depth, by_waits] =
            [self.wrong, self.depth, self.depth_by_waits].map(|share| 100.0 * share);
        write!(
            f,
            "{wrong:.2}% of GPU time is not even on a caller of its stack; \
             {depth:.1}% of the true depth, where waits allow {by_waits:.1}%"
        )
    }
}
