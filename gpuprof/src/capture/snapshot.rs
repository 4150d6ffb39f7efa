//! Finds where each thread of a job is now.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use gpuprof_common::{
    events::{Point, kind},
    maps::Target,
};
use rustc_hash::FxHashMap;

use super::{
    Targets,
    bpf::{Bpf, Event, Step},
    job::Job,
    timeline::ResolvedSample,
};
use crate::{
    clock,
    native::{KernelSymbols, Task},
    problem::Problem,
    recording::{Activity, MILLISECOND, Record, Site},
};

/// A running thread is sampled this often, to tell a spin for the GPU from a passing call.
const SAMPLES: usize = 20;
const FEWEST_SAMPLES: usize = 3;
const LONGEST_SAMPLING: u64 = 300 * MILLISECOND;

#[derive(Default)]
struct Samples {
    moments: Vec<ResolvedSample>,
    has_slept: bool,
}

/// The names of the targets' processes and threads, and where each thread is.
pub fn snapshot(targets: &Targets) -> Result<(Vec<Record>, Vec<Site>)> {
    let mut job = Job::new(None, KernelSymbols::default());
    job.attach(targets)?;
    let tasks = job.tasks();
    let observe = |task: Task| Some((task, job.observe(task, task.turns().as_ref(), 0)?));
    let seen: Vec<_> = tasks.into_iter().filter_map(observe).collect();
    ensure!(
        !seen.is_empty(),
        Problem::new("cannot dump the job", "it has just exited", "`gpuprof record -- COMMAND`")
    );
    for &pid in job.processes.keys().filter(|&&pid| seen.iter().all(|(task, _)| task.pid != pid)) {
        job.sink.note(format!("pid {pid} exited before it could be read"));
    }

    let running = seen.iter().filter(|(_, (_, why))| why.is_none()).map(|&(task, _)| task);
    let mut samples = job.sample(&Vec::from_iter(running)).unwrap_or_else(|problem| {
        job.sink.note(format!(
            "running threads have no native frames, and one that spins for the GPU shows as \
             running: no eBPF ({}; try: {})",
            problem.cause, problem.fix
        ));
        FxHashMap::default()
    });

    let site = |(task, (mut moment, why)): (Task, (ResolvedSample, Option<Activity>))| {
        let mut sampled = samples.remove(&task.tid).unwrap_or_default().moments;
        let activity = match why {
            Some(why) if !moment.sleeps_in_driver(why) => why,
            None if !spins_in_driver(&sampled) => Activity::Running,
            _ => Activity::WaitingForGpu,
        };
        moment = sampled.pop().unwrap_or(moment);
        Site { thread: job.thread(task, 0).0.record.key, stack: moment.full.stack, activity }
    };
    let sites = seen.into_iter().map(site).collect();
    Ok((job.sink.take(0), sites))
}

fn spins_in_driver(samples: &[ResolvedSample]) -> bool {
    let is_there = |sample: &ResolvedSample| {
        let python = &sample.python.stack;
        sample.full.in_driver && python.depth() > 0 && *python == samples[0].python.stack
    };
    samples.len() >= FEWEST_SAMPLES && samples.iter().all(is_there)
}

impl Job {
    /// Samples of these threads, by their ids. Only eBPF can see all of a running thread's stack.
    fn sample(&mut self, tasks: &[Task]) -> Result<FxHashMap<u32, Samples>, Problem> {
        let mut samples =
            FxHashMap::from_iter(tasks.iter().map(|task| (task.tid, Samples::default())));
        if tasks.is_empty() {
            return Ok(samples);
        }
        self.kernel = KernelSymbols::start_reading();
        let (mut bpf, mut events) = Bpf::start(MILLISECOND)?;
        for &Task { pid, .. } in tasks {
            let runtime = self.processes[&pid].runtime.as_ref();
            bpf.set_interpreter(pid, runtime.map(|runtime| runtime.interpreter));
            // This fails for the second thread of a process.
            let _ = bpf.follow(pid, Target { generation: 1 });
        }
        self.bpf = Some(bpf);

        let end = clock::monotonic() + LONGEST_SAMPLING;
        let wants_more = |samples: &Samples| !samples.has_slept && samples.moments.len() < SAMPLES;
        while clock::monotonic() < end && samples.values().any(wants_more) {
            sleep(Duration::from_millis(5));
            events.drain(clock::monotonic(), |header, event| match event {
                Event::Step(Step::Sample(point) | Step::LeftCpu(point)) => {
                    self.add_sample(point, &mut samples)
                }
                Event::NewCode(_)
                | Event::NewStack(..)
                | Event::StackPage(_)
                | Event::KernelStack(_) => {
                    self.handle(header, event);
                }
                _ => {}
            });
        }
        self.bpf.take().into_iter().for_each(Bpf::stop);
        Ok(samples)
    }

    fn add_sample(&mut self, point: &Point, samples: &mut FxHashMap<u32, Samples>) {
        if !self.processes.contains_key(&point.header.pid) {
            return;
        }
        let moment = self.moment(point, 0);
        match samples.get_mut(&point.header.tid) {
            Some(samples) if point.header.kind == kind::BLOCKED => samples.has_slept = true,
            Some(samples) => samples.moments.push(moment),
            None => {}
        }
    }
}
