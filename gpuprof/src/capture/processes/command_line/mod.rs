//! Reads a process's command line, and masks it for showing.

mod paths;
mod words;

use paths::PathChecker;
use rustc_hash::FxHashSet;

use crate::secrets::{self, Masking};
use crate::{
    access,
    text::{self, MASK},
};

const MAX_BYTES: usize = 4096;
const MAX_TITLES: usize = 100_000;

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
    /// The names of threads that may be titles.
    titles: FxHashSet<String>,
}

impl CommandMasker {
    /// `handle` is a thread of the process that has this command line.
    pub fn mask(&mut self, handle: u32, unmasked: Vec<String>) -> CommandLine {
        let mut masked = secrets::arguments::mask(unmasked.clone());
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

    /// For one look at a process.
    pub fn read(&mut self, handle: u32) -> Option<Vec<String>> {
        Some(self.mask(handle, read_unmasked(handle)?).masked)
    }

    /// `setproctitle` also gives the start of its title to the main thread as a name, and new
    /// threads inherit that. `may_be_title` is for the name of either.
    pub fn mask_thread_name(
        &mut self,
        name: String,
        may_be_title: bool,
        command: &CommandLine,
    ) -> String {
        let split = name.split_once(char::is_whitespace);
        let Some((program, _)) = split.filter(|_| self.masking == Masking::AllValues) else {
            return name;
        };
        if may_be_title {
            if self.titles.len() == MAX_TITLES {
                self.titles.clear();
            }
            self.titles.insert(name.clone());
        }
        let is_title = self.titles.contains(&name)
            || name.contains(" -")
            || command.unmasked.first().is_some_and(|title| title.starts_with(&name));
        if is_title { format!("{program} {MASK}") } else { name }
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
