//! Runs a machine in QEMU, and brings back what its steps have left.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::support::*;

pub struct Machine {
    /// The folder of its kernel among the tools, which ends in the kernel's version.
    pub kernel: &'static str,
    /// The emulator, with the arguments that choose its processor.
    pub qemu: &'static [&'static str],
    pub console: &'static str,
}

pub struct Booted<'a> {
    scene: &'a Scene,
    kernel: &'static str,
    qemu: Running,
}

impl Machine {
    /// `steps` are functions of `steps.sh`. It runs them while other machines do.
    pub fn boot<'a>(&self, scene: &'a Scene, image: &Path, steps: &[&str]) -> Option<Booted<'a>> {
        let mut qemu = scene.command(self.qemu[0]);
        qemu.args(&self.qemu[1..]).arg("-kernel").arg(tool(&format!("{}/vmlinuz", self.kernel))?);
        // Uprobes rewrite code that other CPUs are running. One host thread spares QEMU that race.
        qemu.args(["-accel", "tcg,thread=single", "-smp", "2", "-m", "1G", "-nic", "none"]);
        let console = self.console;
        let steps = steps.join(",");
        // Without this, an emulated kernel spends its time on defences that it has no need of.
        let quick = "mitigations=off cryptomgr.notests";
        let line = format!("console={console} loglevel=4 panic=-1 {quick} steps={steps}");
        qemu.args(["-nographic", "-no-reboot", "-append", &line, "-initrd"]).arg(image);
        Some(Booted { scene, kernel: self.kernel, qemu: Running::start(&mut qemu) })
    }
}

impl<'a> Booted<'a> {
    pub fn finish(self) -> Guest<'a> {
        let console = self.qemu.succeed().stdout.replace('\r', "");
        let (messages, rest) = console.split_once("=== files\n").expect(&console);
        println!("{}:\n{messages}", self.kernel);
        let folder = self.scene.path(self.kernel);
        fs::create_dir(&folder).unwrap();
        let mut unpack = self.scene.command("sh");
        let mut unpack =
            Running::start(unpack.args(["-c", "base64 -d | tar -xz"]).current_dir(&folder));
        unpack.send(rest.split_once("=== end").expect(&console).0.as_bytes());
        unpack.succeed();

        let (_, version) = self.kernel.rsplit_once('-').unwrap();
        let release = fs::read_to_string(folder.join("release")).unwrap();
        assert!(release.starts_with(&format!("{version}.")), "{release}");
        Guest { scene: self.scene, version, folder }
    }
}

/// A machine that has ended.
pub struct Guest<'a> {
    pub scene: &'a Scene,
    /// Its kernel's.
    pub version: &'static str,
    folder: PathBuf,
}

impl Guest<'_> {
    /// Puts a step's files into the scene, as if it had run there, and returns what it printed.
    #[track_caller]
    pub fn open(&self, step: &str) -> String {
        let _ = fs::remove_file(self.scene.path("out.gpuprof"));
        for file in fs::read_dir(self.folder.join(step)).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), self.scene.path("").join(file.file_name())).unwrap();
        }
        let log = self.scene.read("log");
        println!("=== {step} on Linux {}\n{log}", self.version);
        assert_eq!(self.scene.read("status"), "0\n");
        log
    }

    /// As [`Self::open`], for a step that must have had eBPF.
    #[track_caller]
    pub fn open_probed(&self, step: &str) -> String {
        let log = self.open(step);
        assert!(!log.contains("no eBPF"));
        log
    }
}
