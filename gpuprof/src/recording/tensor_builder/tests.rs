use std::collections::BTreeMap;

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;
use crate::recording::{Activity, SECOND};

fn site(line: u8) -> Site {
    let stack = Stack::default().push(Frame::gap(&line.to_string()));
    Site { thread: 1, stack, activity: Activity::Allocate }
}

fn event(time: u64, address: u64, bytes: u64, allocated: u64) -> TensorEvent {
    TensorEvent { time, address, bytes, pool: PoolState { allocated, reserved: 1 << 40 } }
}

/// Each period's totals, with the bytes by line at its peak.
fn periods(records: &[Record]) -> Vec<(TensorTotals, BTreeMap<u8, u64>)> {
    let mut lines = BTreeMap::new();
    let mut periods = Vec::new();
    for record in records {
        match record {
            Record::TensorGroup(WithSite { site, what }) => {
                lines.insert(site.stack.split().unwrap().0.name.parse().unwrap(), what.at_peak);
                lines.retain(|_, bytes| *bytes > 0);
            }
            Record::TensorTotals(totals) => periods.push((totals.clone(), lines.clone())),
            _ => {}
        }
    }
    periods
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..Config::default() })]

    /// Each action frees the tensor at an address, or makes one there.
    #[test]
    fn every_period_shows_a_state_that_the_allocator_was_in(
        actions in vec((0..60 * MILLISECOND, 0..12u64, 0..4u8, 1..1000u64), 1..200),
    ) {
        let mut builder = TensorBuilder::new(1, 0);
        let mut live = BTreeMap::<u64, (u8, u64)>::new();
        let mut states = vec![BTreeMap::new()];
        let mut time = 0;
        for (pause, address, line, bytes) in actions {
            time += pause;
            let freed = live.remove(&address);
            live.extend(freed.is_none().then_some((address, (line, bytes))));
            let total = live.values().map(|&(_, bytes)| bytes).sum();
            match freed {
                Some((_, bytes)) => builder.freed(event(time, address, bytes, total), false),
                None => builder.allocated(event(time, address, bytes, total), site(line)),
            }
            let mut state = BTreeMap::<u8, u64>::new();
            live.values().for_each(|&(line, bytes)| *state.entry(line).or_default() += bytes);
            states.push(state);
        }
        builder.settle(time);

        let periods = periods(&builder.records);
        for (totals, lines) in &periods {
            prop_assert!(states.contains(lines));
            prop_assert_eq!(lines.values().sum::<u64>(), totals.peak_allocated);
        }
        let peak = states.iter().map(|state| state.values().sum::<u64>()).max();
        prop_assert_eq!(periods.iter().map(|(totals, _)| totals.peak_allocated).max(), peak);
        prop_assert_eq!(periods.last().map(|(_, lines)| lines), states.last());
    }
}

#[test]
fn after_a_missed_event_no_earlier_tensor_is_shown_as_live() {
    let mut builder = TensorBuilder::new(1, 0);
    builder.allocated(event(0, 10, 100, 100), site(1));
    builder.allocated(event(1, 20, 200, 300), site(2));
    // The first was freed unseen.
    builder.allocated(event(2, 30, 500, 700), site(3));
    builder.settle(SECOND);
    let (totals, lines) = periods(&builder.records).pop().unwrap();
    assert_eq!((totals.peak_allocated, lines), (700, BTreeMap::from([(3, 500)])));
}

#[test]
fn a_tensor_outlasts_the_loss_of_smaller_ones_events() {
    let mut builder = TensorBuilder::new(1, 0);
    builder.allocated(event(0, 10, 100, 100), site(1));
    builder.allocated(event(1, 20, 200, 300), site(2));
    // The totals cannot show that the first was replaced by one of its size.
    builder.lost_events(200);
    builder.allocated(event(2, 30, 500, 800), site(3));
    builder.settle(SECOND);
    let (totals, lines) = periods(&builder.records).pop().unwrap();
    assert_eq!((totals.peak_allocated, lines), (800, BTreeMap::from([(2, 200), (3, 500)])));
}

#[test]
fn a_refusal_follows_the_state_of_its_moment_and_its_repeats_are_counted() {
    let mut builder = TensorBuilder::new(1, 0);
    builder.allocated(event(0, 10, 100, 100), site(1));
    builder.allocated(event(1, 20, 200, 300), site(2));
    builder.freed(event(2, 20, 200, 100), false);
    (3..1003).for_each(|time| builder.refused(event(time, 0, 900, 100), site(3)));
    builder.advance(SECOND);
    let [.., Record::TensorFailure(first), Record::TensorFailure(rest)] = &builder.records[..]
    else {
        panic!("{:?}", builder.records)
    };
    assert_eq!((first.what.count, rest.what.count), (1, 999));
    assert_eq!(periods(&builder.records).pop().unwrap().1, BTreeMap::from([(1, 100)]));
}
