use std::collections::BTreeMap;

use super::*;
use crate::{
    analysis::{Profile, View},
    output::folded::Folded,
    recording::{
        self, Activity, Allocation, Checkpoint, Frame, FrameKind, Free, MILLISECOND, Process,
        Segment, Site, Stack, Thread, Wait, WithSite,
    },
};

const SECONDS: u64 = 30;

fn site(thread: u32, function: &str, activity: Activity) -> Site {
    Site {
        thread,
        stack: Stack::default().push(Frame::named(FrameKind::Python, function)),
        activity,
    }
}

/// A job whose threads come, go and wait at random, and which allocates and frees. Also gives each
/// thread's time, by its name.
fn batches(seed: u64) -> (Vec<Vec<Record>>, BTreeMap<String, u64>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut batches = vec![Vec::new(); SECONDS as usize + 1];
    let mut add = |time: u64, record| batches[time.div_ceil(SECOND) as usize].push(record);
    add(0, Record::Segment(Segment::default()));
    add(0, Record::Process(Process { key: 1, pid: 9, ..Default::default() }));
    let mut lives = BTreeMap::new();
    for key in 2..12 {
        let start = if key == 2 { 0 } else { random.u64(..SECONDS * 500) * MILLISECOND };
        let thread = Thread {
            key,
            process: 1,
            tid: key,
            name: format!("t{key}"),
            start,
            ..Default::default()
        };
        add(start, Record::Thread(thread.clone()));
        let mut time = start;
        for _ in 0..random.u32(1..12) {
            let end = (time + random.u64(2..9000) * MILLISECOND).min(SECONDS * SECOND);
            let wait =
                Wait { site: site(key, "rests", Activity::Sleeping), start: time, end: None };
            if time.div_ceil(SECOND) < end.div_ceil(SECOND) {
                add(time, Record::Wait(wait.clone()));
            }
            add(end, Record::Wait(Wait { end: Some(end), ..wait }));
            time = end;
        }
        lives.insert(format!("t{key} "), time - start);
        add(time, Record::Thread(Thread { end: Some(time), ..thread }));
    }
    for key in 0..40 {
        let time = random.u64(1..SECONDS * SECOND);
        let what = Allocation { key, process: 1, bytes: 1 << key, time, ..Default::default() };
        add(
            time,
            Record::Allocation(WithSite { site: site(2, "makes", Activity::Allocate), what }),
        );
        let time = random.u64(time..2 * SECONDS * SECOND);
        if time < SECONDS * SECOND {
            add(time, Record::Free(Free { key, process: 1, time }));
        }
    }
    for (second, batch) in (0..).zip(&mut batches) {
        let last =
            Checkpoint { time: second * SECOND, is_last: second == SECONDS, ..Default::default() };
        batch.push(Record::Checkpoint(last));
    }
    (batches, lives)
}

/// What the file holds, if its disk is full during these seconds.
fn written(
    batches: &[Vec<Record>],
    full: std::ops::Range<usize>,
    max_buffered: u64,
    window: Option<u64>,
) -> Vec<Record> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.gpuprof");
    let mut file =
        RecordingFile::new(path.clone(), outputs::create_new(&path).unwrap(), window).unwrap();
    file.max_buffered = max_buffered;
    let disk = file.writer.file.file.clone();
    let full_disk = Arc::new(File::create("/dev/full").unwrap());
    for (second, batch) in batches.iter().enumerate() {
        let storage = &mut file.writer.file;
        if storage.failure.is_none() {
            storage.start_sync();
        }
        storage.await_sync(std::time::Duration::MAX);
        storage.file = if full.contains(&second) { full_disk.clone() } else { disk.clone() };
        file.append(batch).unwrap();
        assert!(file.writer.file.buffered() < max_buffered + 4000, "it holds more than it may");
    }
    assert!(file.commit().unwrap().1.is_none());
    let mut records = Vec::new();
    let damage = recording::read(File::open(path).unwrap(), |record| records.push(record));
    assert_eq!(damage.unwrap(), None);
    records
}

fn live_bytes(records: &[Record]) -> u64 {
    // Each allocation is one bit, and a segment repeats those that live.
    records.iter().fold(0, |bytes, record| match record {
        Record::Allocation(made) => bytes | made.what.bytes,
        Record::Free(free) => bytes & !(1 << free.key),
        _ => bytes,
    })
}

#[test]
fn within_the_bound_a_full_disk_costs_nothing() {
    let (batches, _) = batches(0);
    assert_eq!(written(&batches, 3..20, MAX_BUFFERED_BYTES, None), batches.concat());
}

#[test]
fn a_window_that_outgrows_the_bound_loses_its_start_and_not_its_end() {
    let (batches, _) = batches(0);
    let records = written(&batches, 2..30, 3500, Some(28 * SECOND));
    assert!(matches!(&records[0], Record::Segment(first) if first.start > 2 * SECOND));
    assert!(batches[22..].concat().iter().all(|record| records.contains(record)));
    assert!(!records.iter().any(|record| matches!(record, Record::Note(_))));
    assert_eq!(live_bytes(&records), live_bytes(&batches.concat()));
}

#[test]
fn past_the_bound_the_hole_is_marked_and_the_rest_is_right() {
    for seed in 0..20 {
        let (batches, lives) = batches(seed);
        let records = written(&batches, 2..22, 400, None);
        assert_eq!(live_bytes(&records), live_bytes(&batches.concat()), "seed {seed}");
        assert!(records.ends_with(&batches[26..].concat()), "seed {seed}");

        let mut profile = Profile::default();
        records.iter().for_each(|record| profile.add(record));
        profile.finish();
        let note = profile.provenance.notes().next().unwrap();
        assert!(note.contains(" s is missing") && note.contains("no space left"), "{note}");
        let mut wall = Folded::default();
        wall.add_view(&profile, View::Wall);
        assert!(wall.lines().any(|(stack, _)| stack.ends_with("[events lost]")), "seed {seed}");
        for (name, life) in lives {
            // One that lived only in the hole is left out.
            let rows = Vec::from_iter(wall.lines().filter(|(stack, _)| stack.contains(&name)));
            let time: f64 = rows.iter().map(|(_, weight)| weight).sum();
            assert!(
                rows.is_empty() || time == (life / 1000) as f64,
                "seed {seed}: {life}, {rows:?}"
            );
        }
    }
}
