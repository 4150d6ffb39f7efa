//! The eBPF program, with the libraries that have its probes on them.

use std::io;

use anyhow::{Error, anyhow};

use crate::{
    capture::{
        bpf::{Bpf, ProbedFiles},
        host::{shell::Shell, user::as_invoker},
        processes::Process,
        pytorch::{self, PyTorch},
        sink::RecordBuffer,
    },
    clock::Clock,
    probes,
    recording::MILLISECOND,
};

pub struct Probes {
    pub bpf: Bpf,
    pub files: ProbedFiles,
}

impl Probes {
    pub fn new(bpf: Bpf) -> Self {
        Self { bpf, files: ProbedFiles::default() }
    }

    /// Probes the libraries that the loader would find, so that a new command has no call missed.
    pub fn probe_installed(&mut self) -> io::Result<()> {
        let folders = Shell::get().variable("LD_LIBRARY_PATH");
        let found = as_invoker(|| probes::find_installed(folders))?;
        self.files.probe_installed(found, &mut self.bpf);
        Ok(())
    }

    /// Probes the libraries that a process has mapped, unless that `is_unsafe`, and notes what is missed.
    pub fn probe_mapped(
        &mut self,
        process: &mut Process,
        is_unsafe: bool,
        clock: Clock,
        pytorch: &mut PyTorch,
        sink: &mut RecordBuffer,
    ) {
        let pid = process.record.pid;
        let newly_mapped = std::mem::take(&mut process.newly_mapped);
        for mapping in process.mappings.iter() {
            let Some(library) = probes::library_of(mapping.name()) else { continue };
            let mut probe = |file: &_| self.files.probe_mapped(pid, mapping, file, &mut self.bpf);
            let probed = match &mapping.module {
                _ if is_unsafe => Err(anyhow!("a process of the job is stuck")),
                Some(module) => probe(&module.file),
                None => {
                    mapping.open(process.handle).map_err(Error::from).and_then(|file| probe(&file))
                }
            };
            let path = &mapping.path;
            let api = library.api;
            match (probed, newly_mapped.iter().find(|(name, _)| *name == library.name)) {
                (Ok(_), _) if library.is_framework() => {
                    let found = self.files.hooks_in(mapping);
                    pytorch.probed(pid, library, &found, path, sink);
                }
                (Err(error), _) if library.is_framework() => {
                    pytorch::note_missing(
                        library,
                        &format!("cannot probe {path}: {error:#}"),
                        sink,
                    );
                }
                (Ok(true), Some(&(_, mapped_at))) => {
                    let gap = clock.now().saturating_sub(mapped_at).div_ceil(MILLISECOND);
                    sink.note(format!(
                        "pid {pid} loaded {path}, which was probed {gap} ms later; \
                         any {api} calls in that gap are missing"
                    ));
                }
                (Ok(_), _) => {}
                (Err(error), _) => sink.note(format!(
                    "the {api} calls of pid {pid} are missing: cannot probe {path}: {error:#}"
                )),
            }
        }
    }

    pub fn end_process(&mut self, process: &Process, sink: &mut RecordBuffer) {
        let pid = process.record.pid;
        for (name, _) in &process.newly_mapped {
            if !self.files.cover(&process.mappings) {
                sink.note(format!("pid {pid} ended before its {name} could be probed"));
            }
        }
        // Ours may have landed after the kernel's own clean-up.
        self.bpf.set_interpreter(pid, None);
        self.bpf.forget_libraries(pid);
    }
}
