//! Finds where each thread of a job is now.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use gpuprof_common::{events::kind, maps::Target};
use rustc_hash::FxHashMap;

use super::job::Job;
use crate::{
    capture::{
        bpf::{Bpf, Event, Step},
        symbolize::ResolvedSample,
        targets::Targets,
    },
    clock,
    native::{KernelSymbols, Task},
    problem::Problem,
    recording::{Activity, MILLISECOND, Record, Site},
    secrets::Masking,
};

/// A running thread is sampled this often, to tell a spin for the GPU from a passing call.
const SAMPLES: usize = 20;
const FEWEST_SAMPLES: usize = 3;
const LONGEST_SAMPLING: u64 = 300 * MILLISECOND;

#[derive(Default)]
struct Samples {
    stacks: Vec<ResolvedSample>,
    has_slept: bool,
}

/// The names of the targets' processes and threads, and where each thread is.
pub fn snapshot(targets: &Targets) -> Result<(Vec<Record>, Vec<Site>)> {
    let mut job = Job::new(None, Masking::default(), None);
    for caveat in targets.gpu_users.iter().flat_map(|users| &users.caveats) {
        job.pipeline.sink.note(caveat.clone());
    }
    job.attach(targets.roots())?;
    let tasks = job.processes.tasks();
    let observe = |task: Task| Some((task, job.observe(task, task.turns().as_ref(), 0)?));
    let seen: Vec<_> = tasks.into_iter().filter_map(observe).collect();
    ensure!(
        !seen.is_empty(),
        Problem::new("cannot dump the job", "it has just exited", "`gpuprof record -- COMMAND`")
    );
    for pid in job.processes.pids().filter(|&pid| seen.iter().all(|(task, _)| task.pid != pid)) {
        job.pipeline.sink.note(format!("pid {pid} exited before it could be read"));
    }

    let running = seen.iter().filter(|(_, (_, why))| why.is_none()).map(|&(task, _)| task);
    let mut samples =
        sample_running(&mut job, &Vec::from_iter(running)).unwrap_or_else(|problem| {
            job.pipeline.sink.note(format!(
                "running threads have no native frames, and one that spins for the GPU shows as \
             running: no eBPF ({}; try: {})",
                problem.cause, problem.fix
            ));
            FxHashMap::default()
        });

    let site = |(task, (mut sample, why)): (Task, (ResolvedSample, Option<Activity>))| {
        let mut sampled = samples.remove(&task.tid).unwrap_or_default().stacks;
        let activity = match why {
            Some(why) if !sample.sleeps_in_driver(why) => why,
            None if !spins_in_driver(&sampled) => Activity::Running,
            _ => Activity::WaitingForGpu,
        };
        sample = sampled.pop().unwrap_or(sample);
        Site { thread: job.thread(task, 0).key, stack: sample.full.stack, activity }
    };
    let sites = seen.into_iter().map(site).collect();
    Ok((job.pipeline.sink.take(0), sites))
}

fn spins_in_driver(samples: &[ResolvedSample]) -> bool {
    let is_there = |sample: &ResolvedSample| {
        let python = &sample.python.stack;
        sample.full.in_driver && python.depth() > 0 && *python == samples[0].python.stack
    };
    samples.len() >= FEWEST_SAMPLES && samples.iter().all(is_there)
}

/// Samples of these threads, by their ids. Only eBPF can see all of a running thread's stack.
fn sample_running(job: &mut Job, tasks: &[Task]) -> Result<FxHashMap<u32, Samples>, Problem> {
    let mut samples = FxHashMap::from_iter(tasks.iter().map(|task| (task.tid, Samples::default())));
    if tasks.is_empty() {
        return Ok(samples);
    }
    job.pipeline.symbolizer.kernel = KernelSymbols::start_reading();
    let (mut bpf, mut events) = Bpf::start(MILLISECOND)?;
    for &Task { pid, .. } in tasks {
        let runtime = job.processes.get(pid).and_then(|process| process.runtime.as_ref());
        bpf.set_interpreter(pid, runtime.map(|runtime| runtime.interpreter));
        // This fails for the second thread of a process.
        let _ = bpf.follow(pid, Target { generation: 1 });
    }

    let end = clock::monotonic() + LONGEST_SAMPLING;
    let wants_more = |samples: &Samples| !samples.has_slept && samples.stacks.len() < SAMPLES;
    while clock::monotonic() < end && samples.values().any(wants_more) {
        sleep(Duration::from_millis(5));
        events.drain(clock::monotonic(), |header, event| match event {
            Event::Step(Step::Sample(stack_event) | Step::LeftCpu(stack_event)) => {
                let Some(process) = job.processes.get(header.pid) else { return };
                let sample = job.pipeline.resolve(process, stack_event, 0, &mut bpf);
                match samples.get_mut(&header.tid) {
                    Some(samples) if header.kind == kind::BLOCKED => samples.has_slept = true,
                    Some(samples) => samples.stacks.push(sample),
                    None => {}
                }
            }
            Event::NewCode(_)
            | Event::NewStack(..)
            | Event::StackPage(_)
            | Event::KernelStack(_) => {
                job.handle(header, event);
            }
            _ => {}
        });
    }
    bpf.stop();
    Ok(samples)
}
