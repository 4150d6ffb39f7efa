use super::{Grouping, LiveSnapshot, LiveView, Query, RowSubject};
use crate::{
    analysis::View,
    recording::{
        Activity, Checkpoint, Detail, Frame, FrameKind, MILLISECOND, Process, Record, SECOND,
        Segment, Site, Stack, Sum, Thread, Wait,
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
