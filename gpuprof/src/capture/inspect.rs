//! Looks into processes from outside, for their interpreters and their libcuda.

use std::io;

use anyhow::{Error, anyhow};
use gpuprof_common::python::Memory;

use super::{
    job::Job,
    process::{Process, Thread},
    project::Project,
    read_visibility,
};
use crate::{
    access, cuda,
    native::{Mapping, Mappings, Task},
    problem::reason,
    python::{Calibration, Search, is_named_python},
    recording::{MILLISECOND, Record},
};

/// A new thread that has no name by then gets one at a checkpoint, if ever.
const NAMING_TIME: u64 = 100 * MILLISECOND;
/// For so long, a new thread or interpreter is looked at often, lest it end unread.
const HURRY_FOR_NAME: u64 = 8 * MILLISECOND;
const HURRY_FOR_START: u64 = 200 * MILLISECOND;
const LAST_WORDS: u64 = 100 * MILLISECOND;

impl Job {
    /// Acts on what the events since the last call have changed. Returns whether to call again soon.
    pub fn inspect_changes(&mut self) -> bool {
        for pid in std::mem::take(&mut self.changed) {
            self.look_into(pid);
        }
        for pid in std::mem::take(&mut self.starting) {
            self.install_interpreter(pid);
        }
        self.note_refusals();
        let now = self.clock.now();
        self.christening.retain(|pid, born| {
            let Some(process) = self.processes.get_mut(pid) else { return false };
            let awaits_name = |thread: &Thread| {
                thread.record.python_name.is_empty() && thread.record.start + NAMING_TIME >= *born
            };
            process.name_threads(awaits_name, &mut self.sink);
            process.runtime.is_some()
                && process.threads.values().any(awaits_name)
                && now < *born + NAMING_TIME
        });
        let mut starts =
            self.starting.iter().filter_map(|pid| Some(self.processes.get(pid)?.record.start));
        self.christening.values().any(|born| now < born + HURRY_FOR_NAME)
            || starts.any(|start| now < start + HURRY_FOR_START)
    }

    pub(super) fn note_refusals(&mut self) {
        self.modules.take_refusals().into_iter().for_each(|text| self.sink.note(text));
        for pid in access::take_newly_stuck() {
            self.sink.note(format!(
                "the memory of pid {pid} could not be read for a while, as when it is stuck on a \
                 file system that hangs; its frames and names may be missing for that time"
            ));
        }
    }

    /// Whether an interpreter or a thread is about to be ready for a look, which no event tells of.
    pub fn awaits_names(&self) -> bool {
        !self.starting.is_empty() || !self.christening.is_empty()
    }

    /// Takes a record from NVML.
    pub fn hear(&mut self, record: Record) {
        match &record {
            Record::Device(device) => {
                let branch = device.driver.split('.').next().and_then(|it| it.parse().ok());
                self.driver_branch = branch.or(self.driver_branch);
            }
            Record::DeviceReading(reading) => {
                let users = self.processes.values_mut().filter(|process| process.record.has_driver);
                users.for_each(|user| user.driver.queue.hear(reading, &user.driver.gpus));
            }
            Record::ProcessReading(reading) => {
                let mut process = reading.cuda_user().and_then(|pid| self.processes.get_mut(&pid));
                process.as_mut().map(|process| process.driver.gpus.insert(reading.device));
                if let Some(process) = process.filter(|it| it.record.visibility.is_none())
                    && let Ok(visibility) = read_visibility(process.handle)
                {
                    process.record.visibility = Some(visibility);
                    process.publish(&mut self.sink);
                }
            }
            _ => {}
        }
        if let Some(kernel_times) = &mut self.kernel_times {
            kernel_times.hear(&record, &self.processes);
        }
        self.sink.push(record);
    }

    /// Ends processes whose exit went unreported, which would keep the recording going for ever.
    ///
    /// The events up to `reached` have been handled.
    pub fn reap(&mut self, reached: u64) {
        let is_gone = |&pid: &u32| Task::living_in(pid).next().is_none();
        let gone =
            Vec::from_iter(self.processes.keys().copied().chain(self.awaited).filter(is_gone));
        let now = self.clock.now();
        self.vanished.retain(|pid, _| gone.contains(pid));
        for pid in gone {
            // Its last events may still be on their way.
            if *self.vanished.entry(pid).or_insert(now) + LAST_WORDS < reached {
                self.give_up(pid, reached);
            }
        }
    }

    pub(super) fn look_into(&mut self, pid: u32) {
        if access::if_answered(|| self.read_mapped_files(pid)).is_none() {
            self.postponed.insert(pid);
        }
        self.note_refusals();
    }

    fn read_mapped_files(&mut self, pid: u32) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        match Mappings::read(process.handle) {
            Ok(mut mappings) if mappings.iter().next().is_some() => {
                for mapping in mappings.iter_mut() {
                    let known = process
                        .mappings
                        .find(mapping.start)
                        .filter(|known| known.inode == mapping.inode);
                    mapping.module = known.and_then(|known| known.module.clone());
                }
                let unopened = self.modules.open_all(process.handle, &mut mappings);
                process.mappings = mappings;
                self.find_rank(pid);
                self.find_interpreter(pid, &unopened);
                self.probe_drivers(pid);
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let why = reason(&error);
                self.sink.note(format!("pid {pid} has no Python frames or CUDA calls: {why}"));
            }
            // It has ended, or is stuck.
            _ => {}
        }
    }

    fn find_interpreter(&mut self, pid: u32, unopened: &[(Mapping, io::Error)]) {
        let process = self.processes.get_mut(&pid);
        let Some(process) = process.filter(|process| process.record.python.is_empty()) else {
            return;
        };
        // The program's symbols hide a library's, so it is waited for.
        let is_awaited = |(mapping, error): &(Mapping, io::Error)| {
            error.kind() == io::ErrorKind::TimedOut
                && process
                    .mappings
                    .program(process.handle)
                    .is_some_and(|program| program.path == mapping.path)
        };
        let search = match unopened.iter().any(is_awaited) {
            true => Search::NotFound,
            false => self.finder.search(process.handle, &process.mappings),
        };
        match search {
            Search::NotFound => {
                if let Some((mapping, error)) =
                    unopened.iter().find(|(file, _)| is_named_python(file))
                {
                    let path = &mapping.path;
                    let why = reason(error);
                    self.sink
                        .note(format!("pid {pid} has no Python frames: cannot open {path}: {why}"));
                }
                return;
            }
            Search::Unsupported { version, why } => {
                process.record.python = version;
                self.sink.note(format!("pid {pid} has no Python frames: {why}"));
            }
            Search::Found(runtime) => {
                log::debug!("process {pid} runs Python {}", runtime.version.name);
                process.record.python = runtime.version.name.into();
                process.runtime = Some(runtime);
                process.project = Project::of(process.handle, &process.command.unmasked);
                if let Some(sources) = &mut self.sources {
                    sources.origins.found_interpreter(process, self.clock);
                }
            }
        }
        process.publish(&mut self.sink);
        self.install_interpreter(pid);
    }

    fn install_interpreter(&mut self, pid: u32) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let memory = process.memory();
        let Some(runtime) = &mut process.runtime else { return };
        if runtime.calibrate(&memory) == Calibration::TooEarly {
            self.starting.insert(pid);
        }
        if let Some(bpf) = &mut self.bpf {
            bpf.set_interpreter(pid, Some(runtime.interpreter));
        }
    }

    /// Whether no process that may have libcuda is stuck.
    ///
    /// To set or remove a probe, the kernel waits for each of them, and holds up every `fork` on the
    /// host meanwhile.
    pub(super) fn may_move_probes(&self) -> bool {
        let is_at_risk = |process: &&Process| {
            (process.record.has_driver || process.mappings.iter().next().is_none())
                && access::can_hang(process.handle)
        };
        let ask = |process: &Process| _ = process.memory().word(0);
        access::if_answered(|| self.processes.values().filter(is_at_risk).for_each(ask)).is_some()
    }

    fn probe_drivers(&mut self, pid: u32) {
        let Some(process) = self.processes.get(&pid) else { return };
        let is_blocked =
            self.bpf.is_some() && !self.drivers.cover(&process.mappings) && !self.may_move_probes();
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let mapped_at = process.driver_mapped_at.take();
        let mut has_driver = false;
        for mapping in process.mappings.iter().filter(|mapping| cuda::is_driver(mapping.name())) {
            has_driver = true;
            let Some(bpf) = &mut self.bpf else { break };
            let path = &mapping.path;
            let mut probe = |file: &_| self.drivers.probe_mapped(pid, mapping, file, bpf);
            let probed = match &mapping.module {
                _ if is_blocked => Err(anyhow!("a process of the job is stuck")),
                Some(module) => probe(&module.file),
                None => {
                    mapping.open(process.handle).map_err(Error::from).and_then(|file| probe(&file))
                }
            };
            match (probed, mapped_at) {
                (Ok(true), Some(mapped_at)) => {
                    let gap = self.clock.now().saturating_sub(mapped_at).div_ceil(MILLISECOND);
                    self.sink.note(format!(
                        "pid {pid} loaded {path}, which was probed {gap} ms later; \
                         any CUDA calls in that gap are missing"
                    ));
                }
                (Ok(_), _) => {}
                (Err(error), _) => self.sink.note(format!(
                    "the CUDA calls of pid {pid} are missing: cannot probe {path}: {error:#}"
                )),
            }
        }
        if has_driver && !process.record.has_driver {
            process.record.has_driver = true;
            process.publish(&mut self.sink);
        }
    }
}
