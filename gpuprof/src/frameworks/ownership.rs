//! Decides whose code a file is, for recordings, traces, `diff` and `top` alike.

use std::collections::BTreeSet;

use super::{
    packages::{import_path, installed_path, is_bundle_loader, library_path, top_module},
    python::{is_importlib, is_typed_at_prompt},
};
use crate::{
    recording::{Frame, FrameKind, Stack},
    text::file_name,
};

/// These only start or host a job, so they stay libraries when one of them is what was started.
const HOSTS: &str = "IPython PyInstaller _pyrepl _pytest accelerate asyncio cProfile celery code \
    coverage debugpy deepspeed fastapi fire flask gunicorn horovod hypercorn ipykernel \
    ipykernel_launcher joblib lightning mlflow mpi4py papermill pdb profile pytest ray streamlit \
    submitit timeit torch torchx unittest uvicorn wandb";

/// Who wrote a file. A cost is attributed to the frame with the greatest author.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CodeOwner {
    Library,
    /// Written while the job ran. Under `python -c`, the user's own code looks so too.
    Generated,
    User,
}

/// Tells the user's code from libraries. Installed code is a library's unless it is listed here.
#[derive(Clone, Debug, Default)]
pub struct Ownership {
    /// The values of `--own`.
    chosen: Vec<String>,
    /// The top-level modules of the scripts and packages that were started.
    started: BTreeSet<String>,
}

impl Ownership {
    pub fn new(chosen: Vec<String>) -> Self {
        Self { chosen, started: BTreeSet::new() }
    }

    pub fn chosen(&self) -> &[String] {
        &self.chosen
    }

    /// Notes what was started, if this stack shows it. Returns whether it was not known yet.
    ///
    /// Stacks tell it where a command line cannot: in a trace, under a changed title, and behind an
    /// installed command such as `vllm`.
    pub fn learn(&mut self, stack: &Stack) -> bool {
        let python = stack.frames().filter(|frame| frame.kind == FrameKind::Python);
        let frames = Vec::from_iter(python.map(|frame| (&*frame.name, &*frame.file)));
        self.learn_from(frames.into_iter().rev())
    }

    /// The same for a stack's functions, each with its file, outermost first.
    pub fn learn_from<'a>(&mut self, frames: impl Iterator<Item = (&'a str, &'a str)>) -> bool {
        let file = started_file(frames);
        let path = file.and_then(|file| installed_path(file).or_else(|| import_path(file)));
        let module = path.map(top_module).filter(|module| {
            !module.starts_with('<')
                && !HOSTS.split(' ').any(|host| host == *module)
                && !is_bundle_loader(module)
        });
        module.is_some_and(|module| self.started.insert(module.into()))
    }

    pub fn author_of(&self, file: &str) -> CodeOwner {
        match library_path(file) {
            _ if self.chosen.iter().any(|choice| Self::covers(choice, file)) => CodeOwner::User,
            Some(path) if self.started.contains(top_module(path)) => CodeOwner::User,
            Some(_) => CodeOwner::Library,
            None if file.starts_with('<') && !is_typed_at_prompt(file) => CodeOwner::Generated,
            None if file.contains("/torchinductor_") => CodeOwner::Generated,
            None => CodeOwner::User,
        }
    }

    pub fn is_own(&self, frame: &Frame) -> bool {
        frame.kind == FrameKind::Python && self.author_of(&frame.file) == CodeOwner::User
    }

    /// Whether `--own choice` means this file. A choice is a path, or a package's dotted name.
    pub fn covers(choice: &str, file: &str) -> bool {
        let choice = choice.trim_start_matches("./").trim_end_matches('/');
        let is_at_end = |rest: &str| rest.is_empty() || rest == ".py" || rest.starts_with('/');
        let starts = |path: &str, start: &str| path.strip_prefix(start).is_some_and(is_at_end);
        let tails = |path| std::iter::successors(Some(path), |path: &&str| tail(path));
        let module = library_path(file).or_else(|| import_path(file));
        if choice.starts_with('/') {
            // A trace has lost the folders outside the package.
            let is_inside = |path| tails(choice).skip(1).any(|start| starts(path, start));
            return starts(file, choice) || import_path(file).is_some_and(is_inside);
        }
        let folders = choice.strip_suffix(".py").unwrap_or(choice);
        let dotted = (!choice.contains('/')).then(|| folders.replace('.', "/"));
        match module {
            Some(module) if starts(module, dotted.as_deref().unwrap_or(folders)) => true,
            // A package's name must not match a folder deep inside another package.
            Some(_) if dotted.is_some() => false,
            _ => tails(file).any(|path| starts(path, dotted.as_deref().unwrap_or(folders))),
        }
    }
}

fn tail(path: &str) -> Option<&str> {
    path.split_once('/').map(|(_, rest)| rest)
}

fn started_file<'a>(frames: impl Iterator<Item = (&'a str, &'a str)>) -> Option<&'a str> {
    let is_runpy = |file: &str| file == "<frozen runpy>" || library_path(file) == Some("runpy.py");
    let mut frames = frames.skip_while(|&(_, file)| is_runpy(file));
    let (_, script) = frames.next().filter(|&(function, _)| function == "<module>")?;
    // An installed command only calls a package of its own environment.
    let environment = script.strip_suffix(file_name(script))?.strip_suffix("bin/");
    let Some(environment) = environment.filter(|_| !script.ends_with(".py")) else {
        return Some(script);
    };
    let (_, entry) = frames.find(|(_, file)| !is_importlib(file))?;
    (entry.starts_with(environment) && installed_path(entry).is_some()).then_some(entry)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SITE: &str = "/env/lib/python3.12/site-packages";

    fn after_starting(frames: &[(&str, &str)]) -> Ownership {
        let mut ownership = Ownership::default();
        ownership.learn_from(frames.iter().copied());
        ownership
    }

    #[test]
    fn what_was_started_is_the_users_unless_it_only_hosts_a_job() {
        let runpy = ("_run_code", "<frozen runpy>");
        for (package, author) in [("vllm", CodeOwner::User), ("torch", CodeOwner::Library)] {
            let entry = format!("{SITE}/{package}/cli.py");
            for frames in [
                &[runpy, ("<module>", &entry)][..],
                &[("<module>", &entry)],
                &[("<module>", "/env/bin/serve"), ("main", &entry)],
            ] {
                let ownership = after_starting(frames);
                let other = format!("{SITE}/{package}/engine/core.py");
                assert_eq!(ownership.author_of(&other), author, "{frames:?}");
                assert_eq!(ownership.author_of(&format!("{SITE}/numpy/a.py")), CodeOwner::Library);
            }
        }
    }

    #[test]
    fn a_library_that_a_script_calls_or_imports_is_not() {
        let library = format!("{SITE}/timm/models.py");
        for frames in [
            &[("<module>", "/home/a/train.py"), ("create", &library)][..],
            &[("<module>", "/home/a/bin/train"), ("create", &library)],
            &[("<module>", "/env/bin/train.py"), ("create", &library)],
            &[("_find_and_load", "<frozen importlib._bootstrap>"), ("<module>", &library)],
        ] {
            assert_eq!(
                after_starting(frames).author_of(&library),
                CodeOwner::Library,
                "{frames:?}"
            );
        }
    }

    #[test]
    fn a_choice_is_a_package_or_a_path() {
        let file = format!("{SITE}/timm/models/vit.py");
        let folder = format!("{SITE}/timm/");
        for choice in ["timm", "timm.models", "timm.models.vit", "timm/models/vit.py", &folder] {
            assert!(Ownership::covers(choice, &file), "{choice}");
            assert!(Ownership::covers(choice, "timm/models/vit.py"), "{choice}");
        }
        for choice in ["tim", "models", "timm.model", "/other/place", "lib", ""] {
            assert!(!Ownership::covers(choice, &file), "{choice}");
        }
    }
}
