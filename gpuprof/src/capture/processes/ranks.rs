//! Reads a process's rank from the variables that its launcher has set.

use sha2::{Digest, Sha256};

use super::process::Process;
use crate::{
    capture::{
        host::{
            environment::{read_start_variables, read_variables},
            shell::Shell,
        },
        sink::RecordBuffer,
    },
    frameworks::launchers::{self, JobRank, RANK_VARIABLES},
    recording::{Rank, SECOND},
    secrets::Masking,
};

/// A script may set `RANK` itself. It is checked at this age, and whenever its age has grown fourfold.
const FIRST_CHECK: u64 = 2 * SECOND;
const CHECKS_AT_ONCE: usize = 4;

/// gpuprof's own job and rank, or those of whoever ran sudo.
pub fn own_membership() -> JobRank {
    let variable = |name| Some(Shell::get().variable(name)?.to_string_lossy().into_owned());
    JobRank::from_variables(&RANK_VARIABLES.map(variable))
}

/// Those of a running process, as they are now.
pub fn membership_of(pid: u32) -> JobRank {
    let variables = read_variables(pid, RANK_VARIABLES);
    variables.map(|variables| JobRank::from_variables(&variables.values)).unwrap_or_default()
}

/// Takes a new program's rank from the variables that it was started with, which is quick.
pub fn read_at_start(process: &mut Process, masking: Masking, sink: &mut RecordBuffer) {
    if process.next_rank_check.is_none() {
        process.next_rank_check = Some(FIRST_CHECK * u64::from(process.was_seen_to_start));
        if let Ok(values) = read_start_variables(process.handle, RANK_VARIABLES) {
            update(process, JobRank::from_variables(&values), masking, sink);
        }
    }
}

/// Reads the present variables of a few of the Python processes that are due.
pub fn recheck<'a>(
    processes: impl Iterator<Item = &'a mut Process>,
    now: u64,
    masking: Masking,
    sink: &mut RecordBuffer,
) {
    let age = |process: &Process| now.saturating_sub(process.record.start);
    let mut due = Vec::from_iter(processes.filter(|process| {
        process.runtime.is_some()
            && !process.record.rank.as_ref().is_some_and(launchers::is_final)
            && age(process) >= process.next_rank_check.unwrap_or(FIRST_CHECK)
    }));
    due.sort_unstable_by_key(|process| (process.next_rank_check, process.record.key));
    for process in due.into_iter().take(CHECKS_AT_ONCE) {
        process.next_rank_check = Some(FIRST_CHECK.max(4 * age(process)));
        update(process, membership_of(process.handle), masking, sink);
    }
}

/// A process that has cleared its variables keeps its rank.
fn update(process: &mut Process, found: JobRank, masking: Masking, sink: &mut RecordBuffer) {
    let mask = |rank: Rank| Rank { job: mask_job_id(rank.job, masking), ..rank };
    let rank = found.rank_among_several().map(mask);
    if rank.is_some() && rank != process.record.rank {
        process.record.rank = rank;
        process.publish(sink);
    }
}

/// An id may be an argument's value, as torchrun's is. A digest still tells jobs apart.
fn mask_job_id(id: String, masking: Masking) -> String {
    if masking == Masking::LikelySecrets || id.bytes().all(|byte| byte.is_ascii_digit()) {
        return id;
    }
    Sha256::digest(id)[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}
