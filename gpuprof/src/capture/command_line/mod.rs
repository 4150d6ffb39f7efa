//! Reads a process's command line, and masks it for showing.

mod paths;
mod words;

use paths::PathChecker;

use super::secrets::{self, Masking};
use crate::{
    access,
    text::{self, MASK},
};

const MAX_BYTES: usize = 4096;

#[derive(Clone, Default)]
pub struct CommandLine {
    /// For gpuprof's own decisions. It must reach no record and no output.
    pub unmasked: Vec<String>,
    pub masked: Vec<String>,
}

#[derive(Default)]
pub struct CommandMasker {
    pub masking: Masking,
    paths: PathChecker,
}

impl CommandMasker {
    /// `handle` is a thread of the process that has this command line.
    pub fn mask(&mut self, handle: u32, unmasked: Vec<String>) -> CommandLine {
        let mut masked = secrets::mask(unmasked.clone());
        if self.masking == Masking::AllValues {
            let mut candidates = Vec::new();
            words::mask(&masked, &mut |path| {
                candidates.push(path.to_owned());
                false
            });
            let existing = self.paths.existing(handle, candidates);
            masked = words::mask(&masked, &mut |path| existing.iter().any(|known| known == path));
        }
        CommandLine { unmasked, masked }
    }

    /// `setproctitle` also gives the start of its title to the main thread as a name, and new
    /// threads inherit that.
    pub fn mask_thread_name(&self, name: String, is_main: bool, command: &CommandLine) -> String {
        let is_title = is_main
            || name.contains(" -")
            || command.unmasked.first().is_some_and(|title| title.starts_with(&name));
        match name.split_once(char::is_whitespace) {
            Some((program, _)) if is_title && self.masking == Masking::AllValues => {
                format!("{program} {MASK}")
            }
            _ => name,
        }
    }
}

/// `None` if the thread `handle` is gone.
pub fn read_unmasked(handle: u32) -> Option<Vec<String>> {
    let mut line = access::read_memory_file(handle, "cmdline", MAX_BYTES as u64 + 1).ok()?;
    // A program that renames itself fills the rest with NULs.
    if line.get(MAX_BYTES - 1..).is_some_and(|end| end.len() > 1 && end != [0, 0]) {
        line.splice(MAX_BYTES.., "…".bytes());
    }
    let end = line.iter().rposition(|&byte| byte != 0)?;
    Some(line[..=end].split(|&byte| byte == 0).map(text::from_bytes).collect())
}

/// With the default masking, for one look at a process.
pub fn read_masked(handle: u32) -> Option<Vec<String>> {
    Some(CommandMasker::default().mask(handle, read_unmasked(handle)?).masked)
}
