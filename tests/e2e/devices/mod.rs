//! NVML on each platform, and the commands that rest on it, on the simulated GPU.

mod all_gpu;
mod containers;
mod doctor;
mod doubt;
mod nvml;
mod platforms;
mod ps;
mod slow;
mod throttling;

use std::{fs, os::unix::process::CommandExt, process::Command};

use serde_json::Value;

use crate::support::*;

const FULL_LOAD: &str = "LAUNCHES_A_WAIT=10";
/// With the 300 MiB that a simulated context takes, that makes 400.
const BUSY_ON_0: &str = "0:100:busy";
const BUSY_ON_1: &str = "1:100:busy";
const UUIDS: [&str; 2] =
    ["GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf", "GPU-b0b1b2b3-b4b5-b6b7-b8b9-babbbcbdbebf"];

fn tenant(scene: &Scene, arguments: &[&str]) -> Running {
    scene.start(&Python::system(), &[&["tenant.py"], arguments].concat())
}

fn succeed(command: &mut Command) -> Finished {
    Running::start(command).succeed()
}

fn json(finished: &Finished) -> Value {
    serde_json::from_str(&finished.stdout)
        .unwrap_or_else(|error| panic!("{error}: {}", finished.stderr))
}

/// What `ps --json` says.
fn listing(scene: &Scene, arguments: &[&str]) -> Value {
    json(&succeed(scene.gpuprof(&["ps", "--json"]).args(arguments)))
}

/// One field of each process on a GPU of that listing.
fn column(listing: &Value, gpu: usize, field: &str) -> Value {
    let processes =
        listing["gpus"][gpu]["processes"].as_array().unwrap_or_else(|| panic!("{listing:#}"));
    processes.iter().map(|process| process[field].clone()).collect()
}

/// The arguments that record a process for a moment.
fn briefly(pid: u32) -> [String; 5] {
    ["record", "-d", "1.2s", "-p", &pid.to_string()].map(String::from)
}

/// gpuprof, as a user with no rights.
fn as_nobody(scene: &Scene, arguments: &[&str]) -> Finished {
    // The build folder may be closed to other users.
    fs::copy(GPUPROF, scene.path("gpuprof")).unwrap();
    Running::start(scene.command(scene.path("gpuprof")).args(arguments).uid(NOBODY).gid(NOBODY))
        .finish()
}

/// A program in a mount namespace of its own, after a script has changed its files.
fn after_mounts(scene: &Scene, script: &str, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = scene.command("unshare");
    command.args(["--mount", "sh", "-ec", &format!("{script}\nexec \"$@\""), "sh"]).arg(program);
    command
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[track_caller]
fn assert_lacks(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(!text.contains(part), "{part:?} is in:\n{text}");
    }
}

/// The whole number that ends just before `after`.
#[track_caller]
fn number_before(text: &str, after: &str) -> f64 {
    let (before, _) = text.split_once(after).unwrap_or_else(|| panic!("no {after:?} in:\n{text}"));
    before.rsplit(' ').next().unwrap().parse().unwrap()
}
