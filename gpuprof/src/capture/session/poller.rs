//! Records where eBPF is not allowed, by looking at each thread in turn.

use anyhow::Result;
use procfs::process::Stat;
use rustc_hash::{FxHashMap, FxHashSet};

use super::job::Job;
use crate::{
    capture::processes::read_unmasked,
    native::{SchedulerStats, Task, TurnCounter, numbered_entries},
    proc::read_stat,
    recording::{self, MILLISECOND, SECOND},
};

/// How often new processes and threads are looked for.
const SCAN_PERIOD: u64 = 50 * MILLISECOND;

#[derive(Default)]
pub struct Poller {
    next_scan: u64,
    /// The processes of the host at the last scan.
    listed: FxHashSet<u32>,
    /// By process key.
    programs: FxHashMap<u32, Program>,
    /// By thread key.
    threads: FxHashMap<u32, Polled>,
}

struct Program {
    pid: u32,
    group: i32,
    command: Vec<String>,
    /// Changes at an `exec`, and when the PID is reused.
    identity: [u64; 3],
    /// The size of its address space at the last look into it, and when that was.
    size: u64,
    inspected_at: u64,
}

struct Polled {
    counter: Option<TurnCounter>,
    turns: Option<SchedulerStats>,
    is_asleep: bool,
}

impl Poller {
    pub fn poll(&mut self, job: &mut Job) -> Result<u64> {
        let now = job.clock.now();
        if now >= self.next_scan {
            self.next_scan = now + SCAN_PERIOD;
            self.find_children(job)?;
            for pid in Vec::from_iter(job.processes.pids()) {
                self.check_program(job, pid, now)?;
            }
            self.find_threads(job, now);
        }
        for task in job.processes.tasks() {
            self.look_at(job, task, now);
        }
        // A daemon may be all that is left. It forks twice, and may do so while we list processes.
        for _ in 0..2 {
            if job.processes.have_all_ended() {
                self.find_children(job)?;
            }
        }
        Ok(now)
    }

    fn find_children(&mut self, job: &mut Job) -> Result<()> {
        let listed: FxHashSet<_> = numbered_entries("/proc").collect();
        let with_stat = |&pid: &u32| Some((pid, read_stat(pid)?));
        let mut new: Vec<_> = listed.difference(&self.listed).filter_map(with_stat).collect();
        while let Some(index) = new.iter().position(|(pid, stat)| {
            job.processes.contains(stat.ppid as u32)
                || self.is_orphaned_fork(*pid, stat)
                || self.is_left_in_group(stat)
        }) {
            job.adopt_if_new(new.swap_remove(index).0)?;
        }
        self.listed = listed;
        Ok(())
    }

    /// Whether it is a fork of one of the job's programs, whose parent left before it was seen.
    fn is_orphaned_fork(&self, pid: u32, stat: &Stat) -> bool {
        let has_other_parent = || {
            read_stat(stat.ppid as u32).is_none_or(|parent| parent.startstack != stat.startstack)
        };
        // The address of a stack is random, and a fork keeps it.
        let origin = self.programs.values().find(|program| program.identity[2] == stat.startstack);
        let command = origin.map(|program| &program.command);
        command.is_some() && command == read_unmasked(pid).as_ref() && has_other_parent()
    }

    /// Whether it is an orphan in the process group of one of the job's programs that has just ended.
    fn is_left_in_group(&self, stat: &Stat) -> bool {
        let has_lost_member = self.programs.values().any(|program| {
            program.group == stat.pgrp
                && program.identity[0] <= stat.starttime
                && Task::living_in(program.pid).next().is_none()
        });
        // Its adopter is outside the group, but may share the session, as a container's init does.
        has_lost_member && read_stat(stat.ppid as u32).is_none_or(|parent| parent.pgrp != stat.pgrp)
    }

    fn check_program(&mut self, job: &mut Job, pid: u32, now: u64) -> Result<()> {
        let Some(process) = job.processes.get(pid) else { return Ok(()) };
        // One that is ending has no address space any more.
        let Some(stat) = read_stat(process.handle).filter(|stat| stat.vsize > 0) else {
            return Ok(());
        };
        let born = read_stat(pid).map_or(0, |main| main.starttime);
        let seen = Program {
            pid,
            group: stat.pgrp,
            command: process.command.unmasked.clone(),
            identity: [born, stat.startcode, stat.startstack],
            size: stat.vsize,
            inspected_at: now,
        };
        let Some(known) = self.programs.get_mut(&process.record.key) else {
            // It may have been taken up between its fork and its exec.
            if read_unmasked(process.handle)
                .is_some_and(|command| command != process.command.unmasked)
            {
                return job.adopt(pid);
            }
            self.programs.insert(process.record.key, seen);
            job.processes.changed.insert(pid);
            return Ok(());
        };
        if known.identity[0] != born {
            job.give_up(pid, now);
        } else if known.identity != seen.identity {
            job.adopt(pid)?;
        } else if known.size != seen.size
            && (process.runtime.is_none() || now > known.inspected_at + SECOND)
        {
            *known = seen;
            job.processes.changed.insert(pid);
        }
        Ok(())
    }

    fn find_threads(&mut self, job: &mut Job, now: u64) {
        for task in Vec::from_iter(job.processes.pids().flat_map(Task::all_of)) {
            if job.processes.thread(task).is_none() && task.state().is_some() {
                job.start_thread(task, now, task.name());
            }
        }
        let processes = || job.processes.iter();
        let threads = processes()
            .flat_map(|process| process.threads.values())
            .map(|thread| thread.record.key);
        let keys: FxHashSet<_> =
            threads.chain(processes().map(|process| process.record.key)).collect();
        self.programs.retain(|key, _| keys.contains(key));
        self.threads.retain(|key, _| keys.contains(key));
    }

    fn look_at(&mut self, job: &mut Job, task: Task, now: u64) {
        let new = || Polled { counter: task.turns(), turns: None, is_asleep: false };
        let thread = job.processes.get(task.pid).and_then(|process| process.threads.get(&task.tid));
        let Some(&recording::Thread { key, start, .. }) = thread.map(|thread| &thread.record)
        else {
            return;
        };
        let is_first_look = !self.threads.contains_key(&key);
        let polled = self.threads.entry(key).or_insert_with(new);
        let turns = polled.counter.as_ref().and_then(TurnCounter::read);
        let earlier = std::mem::replace(&mut polled.turns, turns);
        if polled.is_asleep && turns.is_some() && turns == earlier {
            return;
        }

        let Some((mut sample, why)) = job.observe(task, polled.counter.as_ref(), now) else {
            job.end_thread(task, now);
            let is_empty =
                job.processes.get(task.pid).is_some_and(|process| process.threads.is_empty());
            if is_empty && Task::living_in(task.pid).next().is_none() {
                job.give_up(task.pid, now);
            }
            return;
        };
        let pipeline = &mut job.pipeline;
        let timeline = &mut pipeline.threads.of(task).timeline;
        let sink = &mut pipeline.sink;
        if let (Some(earlier), Some(turns), false) = (earlier, turns, polled.is_asleep) {
            timeline.was_delayed(turns.delay.saturating_sub(earlier.delay));
        }
        polled.is_asleep = why.is_some();
        if is_first_look && polled.is_asleep {
            // Or the time that we took to attach would count as its CPU time.
            sample.time = start;
        }
        match why {
            Some(why) => timeline.left_cpu(&sample, why, sink),
            None => timeline.sample(&sample, sink),
        }
        if let Some((cupti, process)) = pipeline.cupti.as_mut().zip(job.processes.get_mut(task.pid))
        {
            cupti.sampled(process, task.tid, &sample, why.is_some());
        }
    }
}
