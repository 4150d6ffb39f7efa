use super::{format::MAGIC, reader::EarlyEnd, *};

const HEADER: usize = MAGIC.len() + 4;

fn site(function: &str, activity: Activity) -> Site {
    let frame = Frame {
        kind: FrameKind::Python,
        name: function.into(),
        file: "a.py".into(),
        line: 3,
        folders: 1,
    };
    let stack = Stack::default().push(frame).push(Frame::named(FrameKind::Cuda, "cuLaunchKernel"));
    Site { thread: 2, stack, activity }
}

fn checkpoint(seconds: u64, is_last: bool) -> Record {
    Record::Checkpoint(Checkpoint { time: seconds * SECOND, is_last, ..Default::default() })
}

fn sum(seconds: u64) -> Record {
    let site = site("step", Activity::Launch);
    let first = seconds * SECOND;
    let detail = Detail { context: 4, bytes: Some(0), ..Default::default() };
    Record::Sum(Sum { site, detail, first, last: first + 9, count: 4, duration: 80, weight: 2.5 })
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
    let ends = frame_ends(&file);
    (file, ends)
}

fn frame_ends(file: &[u8]) -> Vec<usize> {
    let after =
        |&at: &usize| Some(at + 4 + u32::from_le_bytes(*file[at..].first_chunk()?) as usize);
    std::iter::successors(Some(HEADER), after).skip(1).collect()
}

fn read_all(file: &[u8]) -> (Vec<Record>, Option<EarlyEnd>) {
    let mut records = Vec::new();
    let damage = read(file, |record| records.push(record)).unwrap();
    (records, damage)
}

#[test]
fn a_later_segment_repeats_what_is_still_live_and_opens_alone() {
    let (file, ends) = written();
    let all = records();
    let segment = Segment { start: 60 * SECOND, sample_rate: 99, ..Default::default() };
    let thread = Thread { key: 2, process: 1, last_launch: Some(9), ..Default::default() };
    let names = [Record::Segment(segment), all[1].clone(), Record::Thread(thread)];
    let second = [&names, &all[4..5], &all[9..]].concat();

    assert_eq!(read_all(&file), ([&all[..9], &second].concat(), None));
    assert_eq!(read_all(&[&file[..12], &file[ends[1]..]].concat()), (second, None));
}

#[test]
fn a_later_segment_repeats_the_contexts_and_memory_that_are_still_held() {
    let site = site("load", Activity::Allocate);
    let process = |key, end| Record::Process(Process { key, end, ..Default::default() });
    let context = |key, process, end| {
        let what = Context { key, process, end, ..Default::default() };
        Record::Context(WithSite { site: site.clone(), what })
    };
    let allocation = |key, process| {
        let what = Allocation { key, process, bytes: 9, ..Default::default() };
        Record::Allocation(WithSite { site: site.clone(), what })
    };
    let kept = [process(1, None), context(1, 1, None), allocation(1, 1)];
    let gone = [
        context(2, 1, Some(5)),
        allocation(2, 1),
        Record::Free(Free { key: 2, process: 1, time: 5 }),
        context(3, 2, None),
        allocation(3, 2),
        process(2, Some(6)),
    ];
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file).unwrap();
    let ends = [checkpoint(60, false), checkpoint(61, true)];
    let all = [&records()[..1], &kept, &gone, &ends].concat();
    all.iter().for_each(|record| writer.write(record).unwrap());

    let read = read_all(&file).0;
    assert_eq!(read[..all.len() - 1], all[..all.len() - 1]);
    assert_eq!(read[all.len()..read.len() - 1], kept);
}

#[test]
fn a_later_segment_repeats_the_source_of_the_files_that_it_names() {
    let source = |file: &str, first_line| {
        Record::Source(Source { file: file.into(), first_line, lines: vec!["pass".into()] })
    };
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file).unwrap();
    let first = [sum(0), source("a.py", 3), source("b.py", 1), checkpoint(60, false)];
    let second = [sum(60), sum(61), source("a.py", 9), checkpoint(62, true)];
    let all = [&records()[..1], &first, &second].concat();
    all.iter().for_each(|record| writer.write(record).unwrap());

    let read = read_all(&file).0;
    assert_eq!(read[..5], all[..5]);
    assert_eq!(read[6..], [&[source("a.py", 3)], &second[..]].concat());
}

/// Checks each cut of a file, and each of these changes to each byte after its header.
fn assert_damage_costs_only_the_rest(file: &[u8], flips: &[u8]) {
    let ends = frame_ends(file);
    let whole = read_all(file).0;
    // Each frame of these files ends in a checkpoint.
    let frames =
        Vec::from_iter(whole.split_inclusive(|record| matches!(record, Record::Checkpoint(_))));
    assert_eq!(frames.len(), ends.len());
    let before = |at: usize| {
        let frames = &frames[..ends.partition_point(|&end| end <= at)];
        &whole[..frames.iter().map(|frame| frame.len()).sum()]
    };
    for at in MAGIC.len()..file.len() {
        let (records, damage) = read_all(&file[..at]);
        assert!(records == before(at) && damage == Some(EarlyEnd::Unfinished), "cut at {at}");
        for flip in flips.iter().filter(|_| at >= HEADER) {
            let mut damaged = file.to_vec();
            damaged[at] ^= flip;
            let (records, damage) = read_all(&damaged);
            let start = ends.iter().copied().rfind(|&end| end <= at).unwrap_or(HEADER);
            let is_reported = match damage {
                Some(EarlyEnd::Corrupt { offset }) => offset == start as u64,
                // A length that reaches past the end is like a cut.
                Some(EarlyEnd::Unfinished) => at < start + 4,
                _ => false,
            };
            // A few bits of a zstd frame only advise the decoder.
            let is_harmless = damage.is_none() && records == whole;
            assert!(
                is_harmless || is_reported && records == before(at),
                "{at} ^ {flip}: {damage:?}"
            );
        }
    }
}

#[test]
fn any_cut_or_flipped_bit_costs_only_its_frame_and_those_after_and_is_reported() {
    assert_damage_costs_only_the_rest(&written().0, &[1, 2, 4, 8, 16, 32, 64, 128, 255]);
}

#[test]
#[ignore = "long"]
fn so_does_any_cut_or_flipped_byte_of_a_real_recording() {
    let file = include_bytes!("../../../tests/fixtures/format-1-calls.gpuprof");
    assert_damage_costs_only_the_rest(file, &[255]);
}

#[test]
fn long_names_and_a_crowded_segment_are_written_in_frames_that_open() {
    let mut all = records()[..2].to_vec();
    let named = |index| site(&format!("{index:9999}"), Activity::Blocked);
    all.extend(
        (0..2000).map(|index| Record::Wait(Wait { site: named(index), start: 0, end: Some(1) })),
    );
    let site = site("load", Activity::Allocate);
    all.extend((0..300_000).map(|key| {
        let what = Allocation { key, process: 1, ..Default::default() };
        Record::Allocation(WithSite { site: site.clone(), what })
    }));
    all.extend([checkpoint(60, false), checkpoint(61, true)]);
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file).unwrap();
    all.iter().for_each(|record| writer.write(record).unwrap());

    let (read, damage) = read_all(&file);
    assert_eq!((damage, read.len()), (None, all.len() + 2 + 300_000));
}
