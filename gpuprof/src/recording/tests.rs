use super::{reader::Damage, *};

fn site(function: &str, activity: Activity) -> Site {
    let frame =
        Frame { kind: FrameKind::Python, name: function.into(), file: "a.py".into(), line: 3 };
    let stack = Stack::default().push(frame).push(Frame::named(FrameKind::Cuda, "cuLaunchKernel"));
    Site { thread: 2, stack, activity }
}

fn checkpoint(seconds: u64, is_last: bool) -> Record {
    Record::Checkpoint(Checkpoint { time: seconds * SECOND, is_last, ..Default::default() })
}

fn sum(seconds: u64) -> Record {
    let (site, first) = (site("step", Activity::Launch), seconds * SECOND);
    Record::Sum(Sum { site, first, last: first + 9, count: 4, duration: 80, weight: 2.5 })
}

/// Three frames. The last lies in a second segment.
fn records() -> Vec<Record> {
    let thread = |key, end| Record::Thread(Thread { key, process: 1, end, ..Default::default() });
    vec![
        Record::Segment(Segment { sample_rate: 99, ..Default::default() }),
        Record::Process(Process { key: 1, pid: 41, ..Default::default() }),
        thread(2, None),
        thread(3, Some(5)),
        Record::Wait(Wait { site: site("hang", Activity::Blocked), start: 7, end: None }),
        sum(0),
        checkpoint(1, false),
        Record::Pause(Pause { thread: 2, start: 9, end: SECOND }),
        checkpoint(60, false),
        sum(60),
        checkpoint(61, true),
    ]
}

/// The file, and where each of its frames ends.
fn written() -> (Vec<u8>, Vec<usize>) {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file).unwrap();
    records().iter().for_each(|record| writer.write(record).unwrap());
    let after =
        |&at: &usize| Some(at + 4 + u32::from_le_bytes(*file[at..].first_chunk()?) as usize);
    let ends = std::iter::successors(Some(12), after).skip(1).collect();
    (file, ends)
}

fn read_all(file: &[u8]) -> (Vec<Record>, Option<Damage>) {
    let mut records = Vec::new();
    let damage = read(file, |record| records.push(record)).unwrap();
    (records, damage)
}

fn checkpoints_in(records: &[Record]) -> usize {
    records.iter().filter(|record| matches!(record, Record::Checkpoint(_))).count()
}

#[test]
fn a_later_segment_repeats_what_still_stands_and_opens_alone() {
    let ((file, ends), all) = (written(), records());
    let segment = Segment { start: 60 * SECOND, sample_rate: 99, ..Default::default() };
    let second = [&[Record::Segment(segment)], &all[1..3], &all[4..5], &all[9..]].concat();

    assert_eq!(read_all(&file), ([&all[..9], &second].concat(), None));
    assert_eq!(read_all(&[&file[..12], &file[ends[1]..]].concat()), (second, None));
}

#[test]
fn any_prefix_yields_its_whole_frames() {
    let (file, ends) = written();
    for length in MAGIC.len()..file.len() {
        let (records, damage) = read_all(&file[..length]);
        assert_eq!(checkpoints_in(&records), ends.partition_point(|&end| end <= length));
        assert_eq!(damage, Some(Damage::Unfinished));
    }
}

#[test]
fn a_flipped_byte_costs_its_frame_and_those_after_and_is_reported() {
    let (file, ends) = written();
    let whole = read_all(&file).0;
    for at in 12..file.len() {
        let mut damaged = file.clone();
        damaged[at] ^= 0xff;
        let (records, damage) = read_all(&damaged);
        assert_eq!(records, whole[..records.len()], "byte {at}");
        // A few bytes of a zstd frame only advise the decoder.
        if records == whole {
            continue;
        }
        assert_eq!(checkpoints_in(&records), ends.partition_point(|&end| end <= at), "byte {at}");
        assert!(damage.is_some(), "byte {at}");
    }
}
