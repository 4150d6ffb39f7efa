//! Jobs whose files are on a real FUSE mount, which `fuse_server.py` serves.

mod hangs;
mod rights;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use crate::support::*;

const PYTHON: &str = "/usr/bin/python3";

/// A mount that shows all of the machine's files, and a job that uses it.
struct Fuse {
    /// Dropped first. That aborts the mount, without which a stuck job could not be killed.
    server: Running,
    job: Option<Running>,
    folder: PathBuf,
    kind: &'static str,
}

impl Fuse {
    fn mount(scene: &Scene, kind: &'static str) -> Option<Self> {
        if !Path::new("/dev/fuse").exists() || !Path::new(PYTHON).exists() {
            skip("it needs /dev/fuse and /usr/bin/python3");
            return None;
        }
        let folder = scene.path("fuse");
        fs::create_dir(&folder).unwrap();
        // The job's user keeps the simulated GPU's files there.
        fs::set_permissions(scene.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        let server = scene.start(&Python::at(PYTHON.into()), &["fuse_server.py", kind, "fuse"]);
        Some(Self { server, job: None, folder, kind })
    }

    /// Where the mount shows a file.
    fn path(&self, real: impl AsRef<Path>) -> String {
        format!("{}{}", self.folder.display(), real.as_ref().canonicalize().unwrap().display())
    }

    fn workload(&self, name: &str) -> String {
        self.path(source("tests/workloads").join(name))
    }

    /// What runs a program where the mount is in sight, with libcuda on it.
    fn enter(&self, scene: &Scene, ids: &str) -> Command {
        let mut command = scene.command("nsenter");
        command.args(["--mount", "--target", &self.server.pid().to_string()]);
        command.args(ids.split_whitespace()).arg("env").arg("--chdir").arg(scene.path(""));
        command.arg(format!("LD_LIBRARY_PATH={}", self.path(scene.path("driver"))));
        command
    }

    /// Starts the job as the mount's user, and returns its pid once it is ready.
    fn start(&mut self, scene: &Scene, words: &[&str]) -> String {
        let ids = match self.kind {
            "rootless" => "--user --setuid 1000 --setgid 1000",
            "shared" => "",
            _ => "--setuid 65534 --setgid 65534",
        };
        self.job = Some(Running::start(self.enter(scene, ids).args(words)));
        self.job().wait_for_stdout("ready");
        self.job().pid().to_string()
    }

    fn job(&mut self) -> &mut Running {
        self.job.as_mut().unwrap()
    }

    fn finish_job(&mut self) {
        self.job.take().unwrap().succeed();
    }
}

/// What a command prints, whatever its status, with its lines joined.
fn output_of(scene: &Scene, arguments: &[&str]) -> String {
    let Finished { stdout, stderr, .. } = scene.run(arguments);
    Vec::from_iter(stdout.split_whitespace().chain(stderr.split_whitespace())).join(" ")
}
