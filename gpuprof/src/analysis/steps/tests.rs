use super::{ThreadSteps, choice::StepSource};
use crate::{
    analysis::Period,
    recording::{MILLISECOND, MarkKind, StepMark},
};

/// A mark for each letter, a millisecond apart. A capital is from a second source. The letters are
/// `o`ptimizer, `b`ackward, `d`ata, its `e`nd, `g`raph, and `?` for lost events.
fn steps(letters: &str) -> Option<(StepSource, u64, u64)> {
    let mut thread = ThreadSteps::default();
    for (index, letter) in (0..).zip(letters.chars()) {
        let kind = match letter.to_ascii_lowercase() {
            'o' => MarkKind::Optimizer,
            'b' => MarkKind::Backward,
            'd' => MarkKind::Batch,
            'e' => MarkKind::EndOfBatches,
            'g' => MarkKind::Replay,
            _ => MarkKind::Lost,
        };
        let mark =
            StepMark { time: index * MILLISECOND, kind, source: letter.is_uppercase().into() };
        thread.add(mark, Period { start: 0, end: u64::MAX });
    }
    let (source, clock) = thread.best()?;
    Some((source, clock.count, (clock.quantile(1.0) as f64 / MILLISECOND as f64).round() as u64))
}

#[test]
fn a_step_is_one_update_however_many_passes_and_optimizers_it_has() {
    for step in ["dbo", "dbdbdbo", "dboO", "dboo", "dboBO", "dbodBO", "dgo", "o"] {
        let expected = (StepSource::Optimizer, 30, step.len() as u64);
        assert_eq!(steps(&step.repeat(30)), Some(expected), "{step}");
    }
}

#[test]
fn a_step_that_moves_to_another_line_is_still_one() {
    let (_, count, _) = steps(&("dbo".repeat(5) + &"dBO".repeat(5))).unwrap();
    assert_eq!(count, 10);
}

#[test]
fn weaker_marks_count_only_without_better_ones() {
    assert_eq!(steps(&"dbB".repeat(9)), Some((StepSource::Backward, 9, 3)));
    assert_eq!(steps("dddde????ddde"), Some((StepSource::Loader, 7, 1)));
    assert_eq!(steps(&"gG".repeat(9)), Some((StepSource::Graph, 9, 2)));
    assert_eq!(steps(&("bo".repeat(4) + &"g".repeat(50))), Some((StepSource::Graph, 50, 1)));
    assert_eq!(steps("dbodbodbodddddddddddde").unwrap().0, StepSource::Optimizer);
    assert_eq!(steps("gggggbogggggboggggg").unwrap().0, StepSource::Optimizer);
}

#[test]
fn a_short_warm_up_does_not_stand_for_the_loop_that_follows() {
    assert_eq!(steps(&("bo".repeat(20) + &"g".repeat(99))), Some((StepSource::Graph, 99, 1)));
    assert_eq!(steps(&("bo".repeat(20) + &"g".repeat(25))).unwrap().0, StepSource::Optimizer);
    assert_eq!(steps(&("bo".repeat(2) + &"d".repeat(80))), Some((StepSource::Loader, 80, 1)));
}

#[test]
fn no_steps_are_invented() {
    for letters in ["", "bb", "dde", "dbdbdbdbodbdb"] {
        assert_eq!(steps(letters), None, "{letters}");
    }
}

#[test]
fn a_step_with_lost_events_is_not_timed() {
    assert_eq!(steps("bobo?????bobo"), Some((StepSource::Optimizer, 4, 2)));
}
