//! What each event from the eBPF program means for the job.

use anyhow::Result;
use gpuprof_common::{
    events::{self, Header, Mapped, Point, flag, kind},
    maps::Dropped,
};

use super::{
    bpf::{Bpf, Event, Step},
    job::Job,
    process, waits,
};
use crate::{
    cuda,
    native::{Mapping, Task},
    python::RawStack,
    recording::{Activity, LossCause},
    text,
};

impl Job {
    pub fn handle(&mut self, header: &Header, event: Event<'_>) {
        let (task, time) = (task_of(header), self.clock.at_monotonic(header.time));
        match event {
            Event::Fork(fork) => self.forked(fork, time),
            Event::Exec(exec) => self.replaced(exec, time),
            Event::ThreadExit(exit) => self.thread_ended(exit, time),
            Event::ProcessExit(exit) => {
                self.thread_ended(exit, time);
                self.end_process(task.pid, time);
            }
            Event::Mapped(mapped) => self.mapped(mapped, time),
            Event::NewCode(code) => {
                if let Some(process) = self.processes.get(&task.pid) {
                    self.stacks.learn_code(process, code);
                }
            }
            Event::NewStack(head, frames) => {
                if let Some(process) = self.processes.get(&task.pid) {
                    let raw =
                        RawStack { frames: frames.into(), end: head.end, was_changing: false };
                    self.stacks.learn_stack(process, head.id, &raw);
                }
            }
            Event::StackPage(page) => self.copies.add_page(page),
            Event::KernelStack(stack) => self.copies.add_kernel_stack(stack),
            Event::Step(step) => {
                self.check_drops(task, header.drops, time);
                self.step(task, step, time);
            }
        }
    }

    fn step(&mut self, task: Task, step: Step<'_>, time: u64) {
        match step {
            Step::Sample(point) => {
                let moment = self.moment(point, time);
                let (timeline, ledger) = self.timeline(task, time);
                timeline.sample(&moment, ledger);
            }
            Step::LeftCpu(point) => self.left_cpu(point, time),
            Step::Woken => {
                let (timeline, ledger) = self.timeline(task, time);
                timeline.woken(time, ledger);
            }
            Step::Resumed => {
                let (timeline, ledger) = self.timeline(task, time);
                timeline.resumed(time, ledger);
            }
            Step::Call(point) => self.called(point, time),
            Step::Return(done) => {
                let (timeline, ledger) = self.timeline(task, time);
                timeline.returned(time, done.sp, ledger);
            }
            Step::Ioctl(ioctl) => {
                let moment = self.moment(&ioctl.point, time);
                let request = ioctl.point.registers.arguments[1] as u32;
                if let Some(name) = cuda::ioctl_name(&text::from_c_buffer(&ioctl.file), request) {
                    let (timeline, ledger) = self.timeline(task, time);
                    timeline.ioctl_started(&moment, name, ledger);
                }
            }
            Step::IoctlDone => {
                let (timeline, ledger) = self.timeline(task, time);
                timeline.ioctl_done(time, ledger);
            }
        }
    }

    /// Returns whether events of the thread have been dropped since its last.
    fn check_drops(&mut self, task: Task, drops: u32, time: u64) -> bool {
        let (thread, ledger) = self.thread(task, time);
        // Events that were sent before a checkpoint's look at the counter carry an older count.
        let has_dropped = thread.drops.is_some_and(|known| drops.wrapping_sub(known) as i32 > 0);
        if has_dropped {
            thread.timeline.lost_events(time, ledger);
        }
        if has_dropped || thread.drops.is_none() {
            thread.drops = Some(drops);
        }
        has_dropped
    }

    /// Counts what was dropped. A thread whose last events are among it may send no more.
    pub(super) fn account_for_drops(&mut self, now: u64) -> Result<()> {
        let Some(bpf) = &mut self.bpf else { return Ok(()) };
        self.ledger.lose(LossCause::TooManyProcesses, bpf.take_dropped(Dropped::TooManyProcesses)?);
        let dropped = bpf.take_dropped(Dropped::RingFull)?;
        self.ledger.lose(LossCause::RingFull, dropped);
        let mut counts = Vec::new();
        for (&pid, process) in self.processes.iter().filter(|_| dropped > 0) {
            for &tid in process.threads.keys() {
                counts.push((Task { pid, tid }, bpf.drops_of(tid)?));
            }
        }
        for (task, drops) in counts {
            if self.check_drops(task, drops, now) {
                self.take_up_if_asleep(task, now);
            }
        }
        Ok(())
    }

    fn left_cpu(&mut self, point: &Point, time: u64) {
        let moment = self.moment(point, time);
        let runtime = self.processes[&point.header.pid].runtime.as_ref();
        let is_interruptible = point.flags & flag::UNINTERRUPTIBLE == 0;
        let why = match point.header.kind {
            kind::PREEMPTED => Activity::WaitingForCpu,
            _ => waits::reason(&point.registers, is_interruptible, &moment.full.stack, runtime),
        };
        let (timeline, ledger) = self.timeline(task_of(&point.header), time);
        timeline.left_cpu(&moment, why, ledger);
        timeline.check_cpu_clock(point.cpu_clock);
    }

    fn called(&mut self, point: &Point, time: u64) {
        let (moment, ip) = (self.moment(point, time), point.registers.ip);
        let mapping = self.processes[&point.header.pid].mappings.find(ip);
        let Some(function) = mapping.and_then(|mapping| self.drivers.function_at(mapping, ip))
        else {
            return self.ledger.lose(LossCause::UnknownFunction, 1);
        };
        let sees_returns = self.bpf.as_ref().is_some_and(Bpf::sees_returns);
        let (timeline, ledger) = self.timeline(task_of(&point.header), time);
        timeline.called(&moment, function, point.registers.sp, ledger);
        if !sees_returns {
            timeline.returned(time, u64::MAX, ledger);
        }
    }

    fn forked(&mut self, fork: &events::Task, time: u64) {
        let Task { pid, tid } = task_of(&fork.header);
        if pid == tid
            && let Some(parent) = self.processes.get(&(fork.creator as u32))
        {
            let (inherited, mappings) = (parent.record.clone(), parent.mappings.clone());
            let runtime = parent.runtime.clone();
            if runtime.is_some() { &mut self.starting } else { &mut self.changed }.insert(pid);

            let child = self.add_process(pid, inherited.command, time);
            child.record.parent = inherited.key;
            child.record.python = inherited.python;
            child.record.has_driver = inherited.has_driver;
            (child.mappings, child.runtime) = (mappings, runtime);
            self.processes[&pid].publish(&mut self.ledger);
        }
        self.born(fork, time);
    }

    fn replaced(&mut self, exec: &events::Task, time: u64) {
        let (task, name) = (task_of(&exec.header), text::from_c_buffer(&exec.name));
        // By now it may have ended, or be running yet another program.
        let command =
            process::read_command(task.pid).filter(|_| task.name().as_ref() == Some(&name));
        self.add_process(task.pid, command.unwrap_or(vec![name]), time);
        self.born(exec, time);
        self.awaited.take_if(|awaited| *awaited == task.pid);
        // At once, as no event tells of the program itself, and its first samples need that.
        self.look_into(task.pid);
    }

    fn born(&mut self, event: &events::Task, time: u64) {
        let task = task_of(&event.header);
        self.add_thread(task, time, Some(text::from_c_buffer(&event.name)));
        self.check_drops(task, event.header.drops, time);
    }

    fn thread_ended(&mut self, exit: &events::Task, time: u64) {
        let task = task_of(&exit.header);
        if self.has(task) {
            self.check_drops(task, exit.header.drops, time);
            self.thread(task, time).0.record.name = text::from_c_buffer(&exit.name);
        }
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.end_thread(task.tid, time, &mut self.ledger);
        }
    }

    fn mapped(&mut self, event: &Mapped, time: u64) {
        let Mapped { header: Header { pid, .. }, start, offset, inode, .. } = *event;
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let end = start.saturating_add(event.length).next_multiple_of(events::PAGE as u64);
        let path = text::from_c_buffer(&event.file);
        let is_driver = cuda::is_driver(&path);
        let mut mapping = Mapping {
            start,
            end,
            offset,
            inode,
            path: path.into(),
            is_deleted: false,
            module: None,
        };
        self.modules.open(process.handle, &mut mapping);
        if is_driver || mapping.module.is_none() || process.record.python.is_empty() {
            self.changed.insert(pid);
        }
        process.mappings.insert(mapping);
        if is_driver {
            process.driver_mapped_at.get_or_insert(time);
            process.record.has_driver = true;
            process.publish(&mut self.ledger);
        }
    }
}

fn task_of(header: &Header) -> Task {
    Task { pid: header.pid, tid: header.tid }
}
