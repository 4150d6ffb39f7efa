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
    scene.copy_gpuprof();
    Running::start(scene.command(scene.path("gpuprof")).args(arguments).uid(NOBODY).gid(NOBODY))
        .finish()
}
