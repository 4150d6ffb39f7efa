//! `gpuprof doctor`.

use std::process::ExitCode;

use anyhow::Result;

use super::outputs;
use crate::{analysis::GpuOccupancy, capture, check::Check, native::Task, output::doctor};

#[derive(clap::Args)]
pub struct Arguments {
    /// Also check this running process
    #[arg(short, long)]
    pid: Option<u32>,

    /// Write JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut checks = capture::check_host();
    let survey = capture::survey(|_| true).map(|records| GpuOccupancy::new(&records));
    checks.extend(doctor::check_gpus(&survey));
    if let Some(id) = arguments.pid {
        match capture::find_process(id) {
            Ok(pid) => checks.extend(check_process(pid, survey.ok().as_ref())),
            Err(problem) => {
                checks.push(Check::failure(format!("pid {id}"), problem.cause, problem.fix))
            }
        }
    }

    let text = if arguments.json { doctor::json } else { doctor::text }(&checks);
    outputs::print(text.as_bytes())?;
    Ok(if doctor::can_record(&checks) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check_process(pid: u32, occupancy: Option<&GpuOccupancy>) -> Vec<Check> {
    let mut checks = capture::check_process(pid);
    if let Some(occupancy) = occupancy {
        let visibility =
            capture::read_visibility(Task::living_in(pid).next().map_or(pid, |task| task.tid));
        checks
            .push(doctor::check_contexts(occupancy, pid, |user| capture::descends_from(user, pid)));
        checks.push(doctor::check_numbering(occupancy, pid, &visibility));
    }
    checks
}
