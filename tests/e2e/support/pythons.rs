//! The interpreters to test against.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use super::{Running, Scene, VERSIONS, skip, tool};

/// Older ones lack `Py_BytesMain`, and conda-forge has no library of 3.15.
const SHARED_VERSIONS: [&str; 9] =
    ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t"];

#[derive(Debug)]
pub struct Python {
    pub program: PathBuf,
    home: Option<PathBuf>,
}

impl Python {
    pub fn at(program: PathBuf) -> Self {
        Self { program, home: None }
    }

    /// The `python3` on the path, past any wrapper script.
    pub fn system() -> Self {
        static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
            let mut python = Command::new("python3");
            python.args(["-c", "import sys; print(sys.executable)"]);
            let found = python.output().unwrap();
            String::from_utf8(found.stdout).unwrap().trim().into()
        });
        Self::at(PROGRAM.clone())
    }

    /// conda-forge's build, which has the interpreter linked into the executable.
    pub fn conda(version: &str) -> Option<Self> {
        tool(&format!("python{version}/bin/python3")).map(Self::at)
    }

    /// The same interpreter as a shared library, under a small executable.
    pub fn shared(scene: &Scene, version: &str) -> Option<Self> {
        let library = tool(&format!("python{version}/lib/libpython{version}.so"))?;
        let folder = library.parent().unwrap();
        let program = scene.path(&format!("shared{version}"));
        let main = "int Py_BytesMain(int, char **);
                    int main(int count, char **words) { return Py_BytesMain(count, words); }";
        fs::write(scene.path("main.c"), main).unwrap();
        let mut build = scene.command("cc");
        build.args(["main.c", "-o"]).arg(&program).arg(&library);
        Running::start(build.arg(format!("-Wl,-rpath,{}", folder.display()))).succeed();
        Some(Self { program, home: folder.parent().map(Path::to_owned) })
    }

    pub fn is_free_threaded(&self) -> bool {
        self.program.iter().any(|part| {
            part.to_string_lossy().starts_with("python3.") && part.to_string_lossy().ends_with('t')
        })
    }

    pub fn run(&self, scene: &Scene) -> Command {
        let mut command = scene.command(&self.program);
        command.envs(self.home.iter().map(|home| ("PYTHONHOME", home)));
        command
    }
}

/// The system's Python, and these versions.
pub fn some_pythons(versions: &[&str]) -> Vec<Python> {
    [Python::system()]
        .into_iter()
        .chain(versions.iter().copied().filter_map(Python::conda))
        .collect()
}

/// The supported versions that [`some_pythons`] leaves out.
pub fn other_pythons(versions: &[&str]) -> Vec<Python> {
    let others = VERSIONS.into_iter().filter(|version| !versions.contains(version));
    others.filter_map(Python::conda).collect()
}

/// The system's Python, and each supported version that is installed.
fn one_python_per_layout() -> Vec<Python> {
    some_pythons(&VERSIONS)
}

/// Those, their shared builds, and the distribution's stripped one.
pub fn all_pythons(scene: &Scene) -> Vec<Python> {
    let mut pythons = one_python_per_layout();
    pythons
        .extend(SHARED_VERSIONS.into_iter().filter_map(|version| Python::shared(scene, version)));
    match Path::new("/usr/bin/python3") {
        distribution if distribution.exists() => pythons.push(Python::at(distribution.into())),
        _ => skip("there is no /usr/bin/python3"),
    }
    pythons
}
