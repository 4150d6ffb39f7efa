//! What the running of a real job cannot be made to show on cue.

use gpuprof_common::thinning::Pick;

use super::*;
use crate::cuda::Role;

const MICROSECOND: u64 = 1000;

fn in_driver(microseconds: u64, cost: u64) -> ResolvedSample {
    let stack = Stack::default();
    let full = FullStack { stack, damage: None, in_driver: true, driver_entry: None, kernel: None };
    let moment = ResolvedSample::new(microseconds * MICROSECOND, PythonStack::default(), full);
    ResolvedSample { cost: cost * MICROSECOND, ..moment }
}

/// Whether a launch of 100 µs is a wait, if a sample in it took `cost` of those.
fn is_wait_with_sample_of(cost: u64) -> bool {
    let mut timeline = Timeline::new(1, 0, false);
    let mut sink = RecordBuffer::default();
    let entry = Entry {
        name: "cuLaunchKernel",
        activity: Activity::Launch,
        waits: Role::LaunchKernel.waits(),
        kernel: None,
        detail: Detail::default(),
        handle: 0,
        ticket: SampleToken { key: 0, pick: Pick::default() },
    };
    timeline.called(&in_driver(0, 0), entry, &mut sink);
    timeline.sample(&in_driver(95, cost), &mut sink);
    timeline.returned(100 * MICROSECOND, Detail::default(), &mut sink);
    sink.take(0).iter().any(
        |record| matches!(record, Record::Sum(sum) if sum.site.activity == Activity::WaitingForGpu),
    )
}

#[test]
fn the_taking_of_a_stack_does_not_make_a_launch_a_wait() {
    assert!(is_wait_with_sample_of(10));
    assert!(!is_wait_with_sample_of(90));
}
