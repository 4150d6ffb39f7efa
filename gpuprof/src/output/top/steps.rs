//! The line about the job's steps.

use crate::{
    analysis::live::{LiveSnapshot, Owner, Query, StepStatus},
    units::{counted, grouped, time},
};

/// The step time, and what there is to add. Of several processes, the slowest is shown.
pub fn parts(snapshot: &LiveSnapshot, query: &Query) -> Option<[String; 2]> {
    let only = query.only.and_then(|owner| match owner {
        Owner::Process(key) => Some(key),
        Owner::Thread(key) => Some(snapshot.thread(key)?.process),
    });
    let all = snapshot.steps.iter().filter(|steps| only.is_none_or(|key| key == steps.process));
    let median =
        |steps: &&StepStatus| if query.is_all_time { steps.median } else { steps.recent_median };
    let steps = all.clone().max_by_key(median)?;
    let basis = match query.is_all_time {
        true => {
            format!("of {}, p99 {}", counted(steps.count, "step", "steps"), time(steps.p99))
        }
        false => {
            format!("of the last {} of {}", grouped(steps.recent_count), grouped(steps.count))
        }
    };
    let mut remarks = vec![format!("Median {basis}, found by {}.", steps.source.marks())];
    if let Some(silence) = steps.overdue.filter(|_| !query.is_all_time) {
        remarks.insert(0, format!("The last ended {} ago.", time(silence)));
    }
    if let count @ 2.. = all.count() {
        let pid = snapshot.process(steps.process)?.pid;
        remarks.push(format!("Pid {pid} is the slowest of {count}."));
    }
    Some([format!("Step: {}.", time(median(&steps))), remarks.join(" ")])
}
