//! Where a job's own code lies, so that `encoder/model.py` can be told from `decoder/model.py`.

use std::{fs, path::Path};

use crate::frameworks::library_path;

/// The folder of the job's script, and the one that it works in. Each ends in a slash.
#[derive(Clone, Default)]
pub struct Project(Vec<String>);

impl Project {
    pub fn of(handle: u32, command: &[String]) -> Self {
        let Ok(working) = fs::read_link(format!("/proc/{handle}/cwd")) else {
            return Self::default();
        };
        let script =
            command.iter().find(|word| word.ends_with(".py")).map(|path| working.join(path));
        let roots = script.as_deref().and_then(Path::parent).into_iter().chain([&*working]);
        let roots = roots.filter(|root| root.parent().is_some());
        Self(roots.map(|root| format!("{}/", root.display())).collect())
    }

    /// How many folders lie between the project and this file of its own.
    pub fn folders_of(&self, file: &str) -> u8 {
        let inside = self.0.iter().find_map(|root| file.strip_prefix(root.as_str()));
        let inside = inside.filter(|path| !path.contains("./") && library_path(file).is_none());
        inside.map_or(0, |path| path.matches('/').count().try_into().unwrap_or(0))
    }
}
