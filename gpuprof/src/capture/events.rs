//! What each event from the eBPF program means for the job.

use gpuprof_common::events::{self, Header, Mapped, Point, flag, kind};

use super::{
    bpf::{Event, Step},
    budget::{Class, KEY_OF_SWITCHES},
    command_line,
    job::Job,
    waits,
};
use crate::{
    access::Owner,
    cuda,
    native::{Mapping, Task},
    python::RawStack,
    recording::{Activity, Record},
    text,
};

impl Job {
    pub fn handle(&mut self, header: &Header, event: Event<'_>) {
        let task = task_of(header);
        let time = self.clock.at_monotonic(header.time);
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
                if let Some(process) = self.processes.get(&task.pid)
                    && let Some(learnt) = self.stacks.learn_code(process, code)
                    && let Some(sources) = &mut self.sources
                {
                    let owner = Owner { uid: code.uid, gid: code.gid };
                    sources.origins.meet(process, &learnt.file, Some(owner));
                }
            }
            Event::NewStack(head, frames) => {
                if let Some(process) = self.processes.get(&task.pid) {
                    let raw =
                        RawStack { frames: frames.into(), end: head.end, was_changing: false };
                    self.stacks.learn_stack(process, head.id, &raw);
                }
            }
            Event::Contents(head, bytes) => self.add_pointee(task, head, bytes, time),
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
                let moment = self.moment_at_work(point, time, false);
                let (timeline, sink) = self.timeline(task, time);
                timeline.account.sampled(point);
                timeline.sample(&moment, sink);
                self.add_to_trail(task, &moment, false);
            }
            Step::LeftCpu(point) => self.left_cpu(point, time),
            Step::Woken => {
                let (timeline, sink) = self.timeline(task, time);
                timeline.woken(time, sink);
            }
            Step::Resumed => {
                self.doubt_backward(task);
                let (timeline, sink) = self.timeline(task, time);
                timeline.resumed(time, sink);
            }
            Step::Signalled => {
                let (thread, sink) = self.thread(task, time);
                thread.record.signalled = Some(time);
                sink.push(Record::Thread(thread.record.clone()));
            }
            Step::Call(call) => self.called(task, call, time),
            Step::Return(done) => self.returned(task, done, time),
            Step::Ioctl(ioctl) => self.ioctl_started(task, ioctl, time),
            Step::IoctlDone(done) => self.ioctl_done(task, done.value as i64, time),
        }
    }

    fn left_cpu(&mut self, point: &Point, time: u64) {
        let mut moment = match point.header.kind {
            kind::PREEMPTED => self.moment_at_work(point, time, false),
            _ => self.moment(point, time),
        };
        let Some(process) = self.processes.get(&point.header.pid) else { return };
        let is_interruptible = point.flags & flag::UNINTERRUPTIBLE == 0;
        let why = match point.header.kind {
            kind::PREEMPTED => Activity::WaitingForCpu,
            _ => waits::reason(&point.registers, is_interruptible, &moment.full.stack, process),
        };
        if point.header.kind != kind::PREEMPTED {
            self.follow_backward(task_of(&point.header), &mut moment, Some(why));
        }
        let probe_overhead = self.probe_overhead();
        let (timeline, sink) = self.timeline(task_of(&point.header), time);
        timeline.account.sent(KEY_OF_SWITCHES, Class::Switch, point, probe_overhead);
        timeline.left_cpu(&moment, why, sink);
        let others = timeline.account.switches_stood_for(point);
        timeline.stand_for(others);
        sink.cost.skipped_switches += others;
        timeline.check_cpu_clock(point.cpu_clock);
    }

    fn forked(&mut self, fork: &events::Task, time: u64) {
        let Task { pid, tid } = task_of(&fork.header);
        if pid == tid
            && let Some(parent) = self.processes.get(&(fork.creator as u32))
        {
            let inherited = parent.record.clone();
            let mappings = parent.mappings.clone();
            let runtime = parent.runtime.clone();
            let project = parent.project.clone();
            let command = parent.command.clone();
            if runtime.is_some() { &mut self.starting } else { &mut self.changed }.insert(pid);

            let child = self.add_process(pid, command, time);
            child.record.parent = inherited.key;
            child.record.python = inherited.python;
            child.record.has_driver = inherited.has_driver;
            child.record.rank = inherited.rank;
            (child.mappings, child.runtime, child.project) = (mappings, runtime, project);
            // Nothing of CUDA's is of use after a fork.
            child.driver.is_whole = true;
            let key = child.record.key;
            self.sources.iter_mut().for_each(|it| it.origins.forked(inherited.key, key));
            self.processes[&pid].publish(&mut self.sink);
        }
        self.born(fork, time);
    }

    fn replaced(&mut self, exec: &events::Task, time: u64) {
        let task = task_of(&exec.header);
        let name = text::from_c_buffer(&exec.name);
        // By now it may have ended, or be running yet another program.
        let command =
            command_line::read_unmasked(task.pid).filter(|_| task.name().as_ref() == Some(&name));
        let command = self.commands.mask(task.pid, command.unwrap_or(vec![name]));
        self.add_process(task.pid, command, time).was_seen_to_start = true;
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
            let name = text::from_c_buffer(&exit.name);
            let command = &self.processes[&task.pid].command;
            let name = self.commands.mask_thread_name(name, task.tid == task.pid, command);
            self.thread(task, time).0.record.name = name;
        }
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.end_thread(task.tid, time, &mut self.sink);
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
        // A failure is met again, and told of, when the process is looked into.
        let _ = self.modules.open(process.handle, &mut mapping);
        if is_driver || mapping.module.is_none() || process.record.python.is_empty() {
            self.changed.insert(pid);
        }
        process.mappings.insert(mapping);
        if is_driver {
            process.driver_mapped_at.get_or_insert(time);
            process.driver.is_whole |= !process.record.has_driver;
            process.record.has_driver = true;
            process.publish(&mut self.sink);
        }
    }
}

fn task_of(header: &Header) -> Task {
    Task { pid: header.pid, tid: header.tid }
}
