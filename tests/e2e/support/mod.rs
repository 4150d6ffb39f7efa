//! A folder to work in, and ways to run gpuprof and its targets there.

mod assertions;
mod browser;
mod calls;
mod contents;
mod driver;
mod folded;
mod placement;
mod process;
mod pythons;
mod report;
mod scheduler;
mod training;
mod truth;
mod wire;

use std::{
    ffi::OsStr,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

pub use assertions::{assert_lacks, assert_near, assert_says, number_before, wait_until};
pub use browser::Browser;
pub use calls::Calls;
pub use contents::Contents;
pub use folded::{Folded, Row};
pub use gpuprof_test_tools::{CUPTI, VERSIONS, skip, source, tool, trace};
pub use placement::Placement;
pub use process::{Finished, Running};
pub use pythons::{Python, all_pythons, other_pythons, some_pythons};
pub use report::report;
pub use scheduler::{Load, share_cpus};
use tempfile::{NamedTempFile, TempDir};
pub use training::{MIB, Training};
pub use truth::{Counts, Truth, as_logged};
pub use wire::{decode_by_tags, unpacked_frames, with_clock_ahead};

pub const GPUPROF: &str = env!("CARGO_BIN_EXE_gpuprof");
pub const SECOND: f64 = 1e6;
pub const NOBODY: u32 = 65534;
pub const SIMULATED_CUPTI: &str = "driver/cupti/libcupti.so.12";
const TORCH_SITE: &str = "tests/workloads/pytorch/site-packages";
pub const NOT_TOLD_APART: &str = "[lines not told apart without --kernel-times]";
/// What `record` prints once it has attached.
pub const UNDER_WAY: &str = "Press Ctrl-C to stop";

/// The UUIDs of the two simulated GPUs.
pub const UUIDS: [&str; 2] =
    ["GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf", "GPU-b0b1b2b3-b4b5-b6b7-b8b9-babbbcbdbebf"];

/// The path of a file in `tests/fixtures`.
pub fn fixture(name: &str) -> String {
    source("tests/fixtures").join(name).to_str().unwrap().to_owned()
}

/// How gpuprof writes the frame of `function` on the line of a workload that ends in `# mark`.
pub fn frame_at(function: &str, workload: &str, mark: &str) -> String {
    let text = fs::read_to_string(source("tests/workloads").join(workload)).unwrap();
    let index = text.lines().position(|line| line.ends_with(&format!("# {mark}"))).unwrap();
    format!("{function} ({workload}:{})", index + 1)
}

/// A test's temporary folder, and the environment of what it runs there.
pub struct Scene {
    folder: TempDir,
    environment: Vec<(&'static str, PathBuf)>,
    /// Whether to record with `--budget off`, as tests of exact counts must.
    pub is_exact: bool,
}

impl Scene {
    /// For tests that record.
    pub fn as_root() -> Option<Self> {
        let is_root = nix::unistd::geteuid().is_root();
        if !is_root {
            skip("recording needs root; run `cargo xtask test`");
        }
        is_root.then(Self::new)
    }

    /// Waits to have the machine to itself, unless the test has called [`share_cpus`].
    pub fn new() -> Self {
        share_cpus(Load::Exclusive);
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        Self { folder, environment: Vec::new(), is_exact: true }
    }

    /// For tests that record, with the simulated GPU installed and keeping its log.
    pub fn with_gpu() -> Option<Self> {
        let mut scene = Self::as_root()?;
        scene.set("LD_LIBRARY_PATH", scene.build_gpu("driver", &[]));
        scene.set("SIMULATED_GPU_DIR", scene.path(""));
        scene.set("SIMULATED_GPU_LOG", "1");
        Some(scene)
    }

    /// As [`Self::with_gpu`], with the simulated CUPTI too.
    pub fn with_cupti() -> Option<Self> {
        let mut scene = Self::with_gpu()?;
        scene.build_cupti();
        scene.set("GPUPROF_LIBCUPTI", scene.path(SIMULATED_CUPTI));
        scene.set("XDG_CACHE_HOME", scene.path(""));
        Some(scene)
    }

    /// As [`Self::with_gpu`], with PyPI's CUDA build of PyTorch, and with gpuprof's default flags.
    /// PyTorch loads the simulated CUPTI by itself, so `--kernel-times` works too.
    pub fn with_torch() -> Option<(Self, Python)> {
        let python = Python::at(tool("torch-cuda/bin/python")?);
        let mut scene = Self::with_gpu()?;
        driver::install(&scene, &["--torch"], "driver", &[]);
        scene.set("SIMULATED_DRIVER_VERSION", "595.45.04");
        scene.set("XDG_CACHE_HOME", scene.path(""));
        scene.set("PYTHONPATH", source(TORCH_SITE));
        scene.is_exact = false;
        Some((scene, python))
    }

    /// Lets the PyTorch of [`Self::with_torch`] compile, in one process and with caches of its own.
    pub fn add_triton(&mut self) -> Option<()> {
        let folder = self.path("with-triton");
        fs::create_dir(&folder).unwrap();
        for entry in fs::read_dir(tool("clients/lib/python3.12/site-packages")?).unwrap().flatten()
        {
            if entry.file_name().to_string_lossy().starts_with("triton") {
                std::os::unix::fs::symlink(entry.path(), folder.join(entry.file_name())).unwrap();
            }
        }
        self.set("PYTHONPATH", std::env::join_paths([folder, source(TORCH_SITE)]).unwrap());
        self.set("TORCHINDUCTOR_CACHE_DIR", self.path("inductor"));
        self.set("TRITON_HOME", self.path(""));
        self.set("TORCHINDUCTOR_COMPILE_THREADS", "1");
        Some(())
    }

    /// Keeps no `truth.log`. Writing it slows each call of the driver, and takes the GIL.
    pub fn stop_logging(&mut self) {
        self.environment.retain(|(variable, _)| *variable != "SIMULATED_GPU_LOG");
    }

    pub fn build_gpu(&self, folder: &str, flags: &[&str]) -> PathBuf {
        driver::install(self, &[], folder, flags);
        self.path(folder)
    }

    /// Makes [`SIMULATED_CUPTI`].
    pub fn build_cupti(&self) {
        driver::install(self, &["--cupti"], "driver", &[]);
    }

    /// Runs the C compiler on a file among the workloads.
    pub fn compile(&self, file: &str, flags: &[&str]) {
        Running::start(self.command("cc").arg(source("tests/workloads").join(file)).args(flags))
            .succeed();
    }

    pub fn set(&mut self, variable: &'static str, value: impl Into<PathBuf>) {
        self.environment.push((variable, value.into()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).envs(self.environment.iter().cloned());
        command.env_remove("SUDO_UID").env("PYTHONDONTWRITEBYTECODE", "1");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// A program in a mount namespace of its own, where `script` has run first.
    pub fn after_mounts(&self, script: &str, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command("unshare");
        command
            .args(["--mount", "sh", "-ec", &format!("{script}\nexec \"$@\""), "sh"])
            .arg(program);
        command
    }

    /// Another process does the writing. A file that this one has open is inherited by the children
    /// of other tests, and fails to start with `ETXTBSY` until each of them has closed it.
    pub fn copy_program(&self, from: impl AsRef<Path>, name: &str) {
        let mut install = Command::new("install");
        assert!(install.arg(from.as_ref()).arg(self.path(name)).status().unwrap().success());
    }

    /// See [`Self::copy_program`] for why `fs::write` does not do.
    pub fn write_program(&self, name: &str, contents: impl AsRef<[u8]>) {
        let draft = NamedTempFile::new().unwrap();
        fs::write(&draft, contents).unwrap();
        self.copy_program(&draft, name);
    }

    /// Copies the binary to `gpuprof`, since the build folder may be closed to other users.
    pub fn copy_gpuprof(&self) {
        self.copy_program(GPUPROF, "gpuprof");
    }

    pub fn gpuprof(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(GPUPROF);
        match arguments {
            [verb @ ("record" | "top"), rest @ ..] if self.is_exact => {
                command.args([verb, "--budget", "off"]).args(rest)
            }
            _ => command.args(arguments),
        };
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        Running::start(&mut self.gpuprof(arguments)).finish()
    }

    /// Starts a workload, given with its arguments, and returns once it is ready.
    pub fn start(&self, python: &Python, workload: &[&str]) -> Running {
        let mut job = Running::start(python.run(self).args(workload_arguments(workload)));
        job.wait_for_stdout("ready");
        job
    }

    /// Starts recording `job`, and returns once that is under way.
    pub fn attach(&self, job: &Running, flags: &[&str]) -> Running {
        let mut recorder =
            Running::start(self.gpuprof(&["record", "-p", &job.pid().to_string()]).args(flags));
        recorder.wait_for_stderr(UNDER_WAY);
        recorder
    }

    /// Attaches to a workload that is ready, and lets it run to its end.
    pub fn record(&self, python: &Python, workload: &[&str], flags: &[&str]) -> Outcome {
        let job = self.start(python, workload);
        let recorder = self.attach(&job, flags);
        Outcome { job: job.succeed(), summary: recorder.succeed().stderr }
    }

    /// Has gpuprof launch a workload, and run it to its end.
    pub fn launch(&self, python: &Python, workload: &[&str]) -> Outcome {
        let mut command = self.gpuprof(&["record", "--"]);
        command.arg(&python.program).args(workload_arguments(workload));
        let job = Running::start(&mut command).succeed();
        Outcome { summary: job.stderr.clone(), job }
    }

    /// One view of `out.gpuprof`.
    pub fn view(&self, view: &str) -> Folded {
        self.export(&["--view", view])
    }

    pub fn native_view(&self, view: &str) -> Folded {
        self.export(&["--view", view, "--native"])
    }

    pub fn export(&self, flags: &[&str]) -> Folded {
        let mut export = self.gpuprof(&["export", "out.gpuprof", "--format", "folded"]);
        Folded::parse(&Running::start(export.args(flags)).succeed().stdout)
    }

    pub fn calls(&self) -> Calls {
        let mut export = self.gpuprof(&["export", "out.gpuprof", "--format", "calls"]);
        Calls::parse(&Running::start(&mut export).succeed().stdout)
    }

    pub fn contents(&self) -> Contents {
        Contents::read(&self.path("out.gpuprof"))
    }

    /// The `out.folded` that `record` wrote.
    pub fn folded(&self) -> Folded {
        Folded::parse(&self.read("out.folded"))
    }

    pub fn truth(&self) -> Truth {
        Truth::parse(&self.read("truth.log"))
    }
}

pub struct Outcome {
    pub job: Finished,
    pub summary: String,
}

pub fn workload_arguments(workload: &[&str]) -> Vec<PathBuf> {
    let script = source("tests/workloads").join(workload[0]);
    [script].into_iter().chain(workload[1..].iter().map(PathBuf::from)).collect()
}
