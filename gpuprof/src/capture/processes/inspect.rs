//! Looks into a process from outside, for its mapped files and its interpreter.

use std::io;

use super::{process::Process, project::Project};
use crate::{
    access,
    capture::sink::RecordBuffer,
    native::{Mapping, Mappings, Modules},
    problem::reason,
    python::{InterpreterFinder, Search, is_named_python},
};

/// The mapped files that could not be opened, and why.
type UnopenedFiles = Vec<(Mapping, io::Error)>;

/// Holds the job's files open, and remembers what each holds.
#[derive(Default)]
pub struct Inspector {
    pub modules: Modules,
    finder: InterpreterFinder,
}

impl Inspector {
    /// Replaces what is known of the process's mappings. `None` if they cannot be read.
    pub fn read_mappings(
        &mut self,
        process: &mut Process,
        sink: &mut RecordBuffer,
    ) -> Option<UnopenedFiles> {
        match Mappings::read(process.handle) {
            Ok(mut mappings) if mappings.iter().next().is_some() => {
                for mapping in mappings.iter_mut() {
                    let known = process.mappings.find(mapping.start);
                    let known = known.filter(|known| known.inode == mapping.inode);
                    mapping.module = known.and_then(|known| known.module.clone());
                }
                let unopened = self.modules.open_all(process.handle, &mut mappings);
                process.mappings = mappings;
                Some(unopened)
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let pid = process.record.pid;
                let why = reason(&error);
                sink.note(format!("pid {pid} has no Python frames or CUDA calls: {why}"));
                None
            }
            // It has ended, or is stuck.
            _ => None,
        }
    }

    /// Returns whether this has found an interpreter whose frames can be walked.
    pub fn find_interpreter(
        &mut self,
        process: &mut Process,
        unopened: &UnopenedFiles,
        sink: &mut RecordBuffer,
    ) -> bool {
        if !process.record.python.is_empty() {
            return false;
        }
        let pid = process.record.pid;
        // The program's symbols hide a library's, so it is waited for.
        let is_slow_program = |(mapping, error): &(Mapping, io::Error)| {
            let program = || process.mappings.program(process.handle);
            error.kind() == io::ErrorKind::TimedOut
                && program().is_some_and(|program| program.path == mapping.path)
        };
        let search = match unopened.iter().any(is_slow_program) {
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
                    sink.note(format!("pid {pid} has no Python frames: cannot open {path}: {why}"));
                }
                return false;
            }
            Search::Unsupported { version, why } => {
                process.record.python = version;
                sink.note(format!("pid {pid} has no Python frames: {why}"));
            }
            Search::Found(runtime) => {
                log::debug!("process {pid} runs Python {}", runtime.version.name);
                process.record.python = runtime.version.name.into();
                process.runtime = Some(runtime);
                process.project = Project::of(process.handle, &process.command.unmasked);
            }
        }
        process.publish(sink);
        process.runtime.is_some()
    }

    /// Notes the files and the memory that could not be read since the last call.
    pub fn note_failures(&mut self, sink: &mut RecordBuffer) {
        self.modules.take_refusals().into_iter().for_each(|text| sink.note(text));
        for pid in access::take_newly_stuck() {
            sink.note(format!(
                "the memory of pid {pid} could not be read for a while, as when it is stuck on a \
                 file system that hangs; its frames and names may be missing for that time"
            ));
        }
    }
}
