//! Looks into processes from outside, for their interpreters and their libcuda.

use std::io;

use super::{job::Job, process};
use crate::{
    cuda,
    native::Mappings,
    problem::reason,
    python::{Calibration, Search},
    recording::MILLISECOND,
};

impl Job {
    /// Acts on what the events since the last call have changed.
    pub fn inspect_changes(&mut self) {
        for pid in std::mem::take(&mut self.changed) {
            if let Err(error) = self.inspect(pid)
                && error.kind() == io::ErrorKind::PermissionDenied
            {
                let why = reason(&error);
                self.ledger.note(format!("pid {pid} has no Python frames or CUDA calls: {why}"));
            }
        }
        for pid in std::mem::take(&mut self.starting) {
            self.install_interpreter(pid);
        }
    }

    /// Ends processes whose exit went unreported, which would keep the recording going for ever.
    pub fn reap(&mut self) {
        let now = self.clock.now();
        let is_gone = |&pid: &u32| {
            // A zombie main thread may leave others running.
            let stat = procfs::process::Process::new(pid as i32).and_then(|process| process.stat());
            !stat.is_ok_and(|stat| stat.state != 'Z') && process::read_threads(pid).is_empty()
        };
        let gone: Vec<_> =
            self.processes.keys().copied().chain(self.awaited).filter(is_gone).collect();
        // Its last events may still be on their way, so it gets until the next call.
        for pid in std::mem::replace(&mut self.vanished, gone) {
            if self.vanished.contains(&pid) {
                self.awaited.take_if(|awaited| *awaited == pid);
                self.bpf.forget(pid);
                self.end_process(pid, now);
            }
        }
    }

    pub(super) fn inspect(&mut self, pid: u32) -> io::Result<()> {
        let mappings = Mappings::read(pid)?;
        let Some(process) = self.processes.get_mut(&pid) else { return Ok(()) };
        if mappings.iter().next().is_none() {
            return Ok(());
        }
        process.mappings = mappings;
        self.find_interpreter(pid);
        self.probe_drivers(pid);
        Ok(())
    }

    fn find_interpreter(&mut self, pid: u32) {
        let process = self.processes.get_mut(&pid);
        let Some(process) = process.filter(|process| process.record.python.is_empty()) else {
            return;
        };
        match self.finder.search(pid, &process.mappings) {
            Search::NotFound => return,
            Search::Unsupported { version, why } => {
                process.record.python = version;
                self.ledger.note(format!("pid {pid} has no Python frames: {why}"));
            }
            Search::Found(runtime) => {
                log::debug!("process {pid} runs Python {}", runtime.version.name);
                process.record.python = runtime.version.name.into();
                process.runtime = Some(runtime);
            }
        }
        process.publish(&mut self.ledger);
        self.install_interpreter(pid);
    }

    fn install_interpreter(&mut self, pid: u32) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let memory = process.memory();
        let Some(runtime) = &mut process.runtime else { return };
        match runtime.calibrate(&memory) {
            Calibration::Done => {}
            Calibration::TooEarly => drop(self.starting.insert(pid)),
            Calibration::Failed => self.ledger.note(format!(
                "pid {pid} has no Python frames: its threads are not laid out as glibc's are"
            )),
        }
        self.bpf.set_interpreter(pid, Some(runtime.interpreter));
    }

    fn probe_drivers(&mut self, pid: u32) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let mapped_at = process.driver_mapped_at.take();
        let mut has_driver = false;
        for mapping in process.mappings.iter().filter(|mapping| cuda::is_driver(mapping.name())) {
            has_driver = true;
            let file = mapping.open(pid).map_err(anyhow::Error::from);
            let path = &mapping.path;
            match (file.and_then(|file| self.drivers.probe(&file, &mut self.bpf)), mapped_at) {
                (Ok(true), Some(mapped_at)) => {
                    let gap = self.clock.now().saturating_sub(mapped_at).div_ceil(MILLISECOND);
                    self.ledger.note(format!(
                        "pid {pid} loaded {path}, which was probed {gap} ms later; \
                         any CUDA calls in that gap are missing"
                    ));
                }
                (Ok(_), _) => {}
                (Err(error), _) => self.ledger.note(format!(
                    "the CUDA calls of pid {pid} are missing: cannot probe {path}: {error:#}"
                )),
            }
        }
        if has_driver && !process.record.has_driver {
            process.record.has_driver = true;
            process.publish(&mut self.ledger);
        }
    }
}
