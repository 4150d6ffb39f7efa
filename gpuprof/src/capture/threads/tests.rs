use gpuprof_common::thinning::BlockPosition;

use super::{SampleToken, enclosing::EnclosingCalls, timeline::Timeline};
use crate::{
    capture::{
        driver::CallEntry,
        sink::RecordBuffer,
        symbolize::{FullStack, PythonStack, ResolvedSample},
    },
    cuda,
    probes::Role,
    recording::{Activity, Detail, MILLISECOND, Record, Site, Stack},
};

const MICROSECOND: u64 = 1000;
const TOKEN: SampleToken =
    SampleToken { key: 0, block_position: BlockPosition { ordinal: 0, earlier: 0, group: 0 } };

fn sample_at(time: u64, in_driver: bool) -> ResolvedSample {
    ResolvedSample::new(time, PythonStack::default(), FullStack { in_driver, ..Default::default() })
}

fn site(activity: Activity) -> Site {
    Site { thread: 1, stack: Stack::default(), activity }
}

fn entry(role: Role) -> CallEntry {
    CallEntry {
        name: "cuFunction",
        site: site(role.activity().unwrap()),
        waits: role.waits(),
        is_kernel_launch: role == Role::LaunchKernel,
        detail: Detail::default(),
        handle: 7,
    }
}

fn time_in(records: &[Record], activity: Activity) -> u64 {
    let time = |record: &Record| match record {
        Record::Sum(sum) if sum.site.activity == activity => sum.duration,
        Record::Wait(wait) if wait.site.activity == activity => {
            wait.end.map_or(0, |end| end - wait.start)
        }
        _ => 0,
    };
    records.iter().map(time).sum()
}

/// Whether a launch of 100 µs is a wait, if a sample in it took `cost` of those.
fn is_wait_with_sample_of(cost: u64) -> bool {
    let mut timeline = Timeline::new(1, 0, false);
    let sink = &mut RecordBuffer::default();
    timeline.called(&sample_at(0, true), entry(Role::LaunchKernel), TOKEN, sink);
    let sample = ResolvedSample { cost: cost * MICROSECOND, ..sample_at(95 * MICROSECOND, true) };
    timeline.sample(&sample, sink);
    timeline.returned(100 * MICROSECOND, Detail::default(), sink);
    let [call] = &timeline.completed[..] else { panic!("one call has ended") };
    assert_eq!(call.duration, 100 * MICROSECOND);
    assert_eq!(call.was_wait, time_in(&sink.take(0), Activity::WaitingForGpu) > 0);
    call.was_wait
}

#[test]
fn the_taking_of_a_stack_does_not_make_a_launch_a_wait() {
    assert!(is_wait_with_sample_of(10));
    assert!(!is_wait_with_sample_of(90));
}

#[test]
fn each_moment_of_a_thread_is_in_exactly_one_state() {
    let mut timeline = Timeline::new(1, 0, false);
    let sink = &mut RecordBuffer::default();
    let at = |milliseconds| sample_at(milliseconds * MILLISECOND, false);
    timeline.sample(&at(5), sink);
    timeline.left_cpu(&at(10), Activity::Sleeping, sink);
    timeline.woken(30 * MILLISECOND, sink);
    timeline.resumed(33 * MILLISECOND, sink);
    timeline.called(&at(40), entry(Role::Synchronize), TOKEN, sink);
    timeline.returned(90 * MILLISECOND, Detail::default(), sink);
    timeline.lost_events(96 * MILLISECOND, sink);
    timeline.close(100 * MILLISECOND, sink);

    let records = sink.take(0);
    let states = [
        Activity::Running,
        Activity::Sleeping,
        Activity::WaitingForCpu,
        Activity::WaitingForGpu,
        Activity::Unknown,
    ];
    assert_eq!(states.map(|state| time_in(&records, state) / MILLISECOND), [21, 20, 3, 50, 6]);
}

#[test]
fn queries_are_a_wait_only_in_a_tight_loop() {
    let waited = |interval: u64| {
        let mut timeline = Timeline::new(1, 0, false);
        let sink = &mut RecordBuffer::default();
        let not_ready = Detail { status: cuda::NOT_READY, ..Detail::default() };
        for time in (0..=10).map(|round| round * interval) {
            timeline.called(&sample_at(time, true), entry(Role::Query), TOKEN, sink);
            timeline.returned(time + MICROSECOND, not_ready, sink);
        }
        timeline.close(11 * interval, sink);
        time_in(&sink.take(0), Activity::WaitingForGpu)
    };
    assert_eq!(waited(10 * MICROSECOND), 100 * MICROSECOND);
    assert_eq!(waited(MILLISECOND), 0);
}

#[test]
fn an_enclosing_call_outlasts_the_returns_inside_it() {
    let mut calls = EnclosingCalls::default();
    let sink = &mut RecordBuffer::default();
    calls.called(site(Activity::SetUp), Some(0x9000), 10, sink);
    calls.returned(0x8008, 20, sink);
    calls.returned(0x9008, 50, sink);
    assert_eq!(time_in(&sink.take(0), Activity::SetUp), 40);
}
