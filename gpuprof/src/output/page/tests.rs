use std::{hash::BuildHasher, io::Read};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::read::GzDecoder;
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use super::{Options, Page};
use crate::{
    analysis::{Profile, ProfileOptions, Purpose},
    recording::{
        Activity, Checkpoint, Detail, Frame, FrameKind, MILLISECOND, Process, Record, Segment,
        Site, Stack, Sum, Thread,
    },
};

const SAMPLES: u64 = 1_000_000;
const SAMPLE_PERIOD: u64 = 10 * MILLISECOND;

/// Samples that are scattered over this many stacks, with lengths that do not compress.
fn scattered(stacks: u64) -> Profile {
    let options = ProfileOptions { purpose: Purpose::Timelines, ..ProfileOptions::default() };
    let mut profile = Profile::new(options);
    profile.add(&Record::Segment(Segment::default()));
    profile.add(&Record::Process(Process { key: 1, pid: 1, ..Process::default() }));
    profile.add(&Record::Thread(Thread { key: 1, process: 1, tid: 1, ..Thread::default() }));
    let frame = |line| Frame { line, ..Frame::named(FrameKind::Python, "f") };
    let outer = Vec::from_iter((0..1000).map(|line| Stack::default().push(frame(line))));
    for sample in 0..SAMPLES {
        let index = sample * 7919 % stacks;
        let time = sample * SAMPLE_PERIOD;
        let stack = outer[index as usize % 1000].push(frame((index / 1000) as u32));
        let noise = FxBuildHasher.hash_one(FxBuildHasher.hash_one(sample));
        profile.add(&Record::Sum(Sum {
            site: Site { thread: 1, stack, activity: Activity::Running },
            detail: Detail::default(),
            first: time,
            last: time,
            count: 1,
            duration: 1000 * (1 + noise % 9000),
            weight: 1.0,
        }));
    }
    let time = SAMPLES * SAMPLE_PERIOD;
    profile.add(&Record::Checkpoint(Checkpoint { time, ..Checkpoint::default() }));
    profile.finish();
    profile
}

/// The view `time` in the page of a profile, once its size and its totals have been checked.
fn packed_view(profile: Profile) -> Value {
    let total = profile.total(Activity::Running).duration / 1000;
    let options = Options { has_source: true, merges: false };
    let html = Page::new(&[profile], &[0], &json!({}), options).unwrap().html;
    assert!(html.len() < 10_000_000, "{} bytes", html.len());

    let base64 = html.split_once("octet-stream\">").unwrap().1.split_once('<').unwrap().0;
    let mut text = String::new();
    GzDecoder::new(&*STANDARD.decode(base64).unwrap()).read_to_string(&mut text).unwrap();
    let view = serde_json::from_str::<Value>(&text).unwrap()["views"][0].take();
    for column in ["weights", "amounts"] {
        let numbers = view[column].as_array().unwrap().iter().filter_map(Value::as_u64);
        assert_eq!(numbers.sum::<u64>(), total, "{column}");
    }
    view
}

#[test]
fn a_million_samples_lose_detail_of_time_but_no_stack() {
    let view = packed_view(scattered(5000));
    assert!(view["lumped"].is_null() && view["span"].as_u64() > Some(1));
}

#[test]
fn a_million_distinct_stacks_are_pruned() {
    let view = packed_view(scattered(SAMPLES));
    assert!(view["lumped"]["frames"].as_u64() > Some(900_000), "{}", view["lumped"]);
}
