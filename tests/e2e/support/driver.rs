//! Builds the simulated GPU once for each set of flags, and gives every test a copy of its own.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Mutex, PoisonError},
};

use super::{Running, Scene, source};

/// Each build as a tar archive, so that nothing is left behind on disk.
static BUILDS: Mutex<BTreeMap<Vec<String>, Vec<u8>>> = Mutex::new(BTreeMap::new());

/// Leaves in `folder` what `build.sh` would, given `options` before the folder and `flags` after it.
pub fn install(scene: &Scene, options: &[&str], folder: &str, flags: &[&str]) {
    let key = options.iter().chain(flags).map(|word| word.to_string()).collect();
    let mut builds = BUILDS.lock().unwrap_or_else(PoisonError::into_inner);
    let archive = builds.entry(key).or_insert_with(|| build(scene, options, flags));

    fs::create_dir_all(scene.path(folder)).unwrap();
    let mut unpack = Running::start(scene.command("tar").args(["-xf", "-", "-C", folder]));
    unpack.send(archive);
    unpack.succeed();
}

fn build(scene: &Scene, options: &[&str], flags: &[&str]) -> Vec<u8> {
    let work = tempfile::TempDir::new().unwrap();
    let folder = work.path().join("built");
    let mut build = scene.command("sh");
    build.arg(source("tests/simulated_gpu/build.sh")).args(options).arg(&folder).arg("-O1");
    Running::start(build.args(flags)).succeed();

    let mut pack = scene.command("tar");
    let packed = pack.args(["-cf", "-", "-C"]).arg(folder).arg(".").output();
    packed.ok().filter(|output| output.status.success()).expect("tar failed").stdout
}
