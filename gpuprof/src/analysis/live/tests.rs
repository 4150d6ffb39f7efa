use super::{Grouping, LiveSnapshot, LiveView, Query, RowSubject};
use crate::{
    analysis::View,
    recording::{
        Activity, Checkpoint, Detail, Frame, FrameKind, MILLISECOND, MarkKind, Process, Record,
        SECOND, Segment, Site, Stack, StepMark, StepMarks, Sum, Thread, Wait,
    },
};

const MAIN: u32 = 2;

fn site(thread: u32, function: &str, activity: Activity) -> Site {
    let frame = Frame {
        kind: FrameKind::Python,
        name: function.into(),
        file: "a.py".into(),
        line: 1,
        folders: 0,
    };
    Site { thread, stack: Stack::default().push(frame), activity }
}

fn sum(site: Site, time: u64, duration: u64) -> Record {
    let detail = Detail::default();
    Record::Sum(Sum { site, detail, first: time, last: time, count: 1, duration, weight: 1.0 })
}

fn thread(key: u32, end: Option<u64>) -> Record {
    Record::Thread(Thread { key, process: 1, tid: key, end, ..Thread::default() })
}

/// `second` gets the time of its start. Batches end a little late, as real ones do.
fn watch(seconds: u64, second: impl Fn(u64) -> Vec<Record>) -> LiveSnapshot {
    let mut live = LiveView::new(Default::default(), Default::default());
    let process = Process { key: 1, pid: MAIN, ..Process::default() };
    let mut batch =
        vec![Record::Segment(Segment::default()), Record::Process(process), thread(MAIN, None)];
    let snapshots = (0..seconds).map(|index| {
        let lateness = (seconds - 1 - index) % 3 * 7 * MILLISECOND;
        let time = (index + 1) * SECOND + lateness;
        batch.extend(second(index * SECOND));
        batch.push(Record::Checkpoint(Checkpoint { time, ..Checkpoint::default() }));
        live.add(std::mem::take(&mut batch))
    });
    snapshots.reduce(|_, later| later).unwrap()
}

fn lines(snapshot: &LiveSnapshot, view: View, is_all_time: bool) -> Vec<(String, u64)> {
    let rows = snapshot.rank(&Query { view, is_all_time, ..Query::default() }).into_iter();
    let named = rows.map(|row| match row.subject {
        RowSubject::Line(Some(frame)) => (frame.name.to_string(), row.amount),
        _ => panic!("a row has no line"),
    });
    named.collect()
}

#[test]
fn the_window_forgets_and_all_time_counts_everything_once() {
    let snapshot = watch(30, |start| {
        let function = if start < 20 * SECOND { "early" } else { "late" };
        let times = (0..10).map(|tenth| start + tenth * 100 * MILLISECOND);
        times
            .map(|time| sum(site(MAIN, function, Activity::Running), time, 50 * MILLISECOND))
            .collect()
    });
    assert_eq!(lines(&snapshot, View::Cpu, false), [("late".into(), 2500 * MILLISECOND)]);
    assert_eq!(
        lines(&snapshot, View::Cpu, true),
        [("early".into(), 10 * SECOND), ("late".into(), 5 * SECOND)]
    );
}

#[test]
fn a_launching_thread_that_is_stuck_for_good_stays_in_view() {
    let stuck = |thread, function| {
        let site = site(thread, function, Activity::WaitingForLock);
        Record::Wait(Wait { site, start: SECOND / 2, end: None })
    };
    let snapshot = watch(60, |start| match start {
        0 => vec![
            thread(3, None),
            thread(4, None),
            sum(site(3, "feed", Activity::Launch), 0, 1000),
            stuck(3, "feed"),
            stuck(4, "idle"),
        ],
        _ => Vec::new(),
    });
    assert_eq!(lines(&snapshot, View::Time, false), [("feed".into(), 5 * SECOND)]);
    assert_eq!(lines(&snapshot, View::Time, true), [("feed".into(), 59_500 * MILLISECOND)]);
    assert_eq!(lines(&snapshot, View::Wall, false).len(), 2);
}

#[test]
fn ever_new_threads_and_code_are_merged_and_not_lost() {
    const EACH_SECOND: u64 = 1000;
    let snapshot = watch(90, |start| {
        let brief = (0..EACH_SECOND).flat_map(|index| {
            let key = (10 + start / SECOND * EACH_SECOND + index) as u32;
            let work = sum(site(key, &format!("f{key}"), Activity::Running), start, 1000);
            [thread(key, Some(start + 1000)), work]
        });
        brief.chain([sum(site(MAIN, "steady", Activity::Running), start, SECOND / 2)]).collect()
    });
    let all = lines(&snapshot, View::Cpu, true);
    assert_eq!(all[0], ("steady".into(), 45 * SECOND));
    assert_eq!(all[1].0, "lightest stacks");
    assert_eq!(all[1..].iter().map(|line| line.1).sum::<u64>(), 90 * EACH_SECOND * 1000);

    let threads = Query { grouping: Grouping::Thread, is_all_time: true, ..Query::default() };
    let kept = [
        snapshot.rank(&threads).len(),
        snapshot.earlier.threads.len(),
        snapshot.earlier.entries.len(),
    ];
    assert!(kept.iter().all(|&count| count < 45_000), "{kept:?}");
    assert!(snapshot.profile.names.threads.len() <= 10 * EACH_SECOND as usize);
    assert!(snapshot.profile.is_pruned);
}

/// The count of steps, the recent median and that of all time, and whether the next is overdue.
fn step_figures(seconds: u64, is_marked: fn(u64) -> bool) -> (u64, [u64; 2], bool) {
    let snapshot = watch(seconds, |start| {
        let times = (start / MILLISECOND..).take(1000).filter(|&time| is_marked(time));
        let mark =
            |time| StepMark { time: time * MILLISECOND, kind: MarkKind::Optimizer, source: 1 };
        StepMarks::pack(MAIN, &Vec::from_iter(times.map(mark))).map(Record::StepMarks).collect()
    });
    let steps = &snapshot.steps[0];
    let medians = [steps.recent_median, steps.median];
    let medians = medians.map(|median| (median as f64 / 1e6 / 10.0).round() as u64 * 10);
    (steps.count, medians, steps.overdue.is_some())
}

#[test]
fn steps_may_outlast_the_window_change_their_pace_or_stop() {
    assert_eq!(step_figures(75, |time| time % 20_000 == 0), (4, [20_000; 2], false));
    let slows_down = |time| time % if time < 50_000 { 10 } else { 500 } == 0;
    assert_eq!(step_figures(60, slows_down), (5020, [500, 10], false));
    assert_eq!(step_figures(60, |time| time < 9000 && time % 1000 == 0), (9, [1000; 2], true));
}
