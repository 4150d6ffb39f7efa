//! Builds the simulated GPU once for each set of flags, and gives every test a copy of its own.
//!
//! Uprobes are set on an inode, so tests that shared the files would hit each other's probes.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, Mutex, OnceLock},
};

use super::{Running, Scene, source};

/// A build as a tar archive, so that nothing is left behind on disk.
type Archive = Arc<OnceLock<Vec<u8>>>;

static BUILDS: Mutex<BTreeMap<Vec<String>, Archive>> = Mutex::new(BTreeMap::new());

/// Leaves in `folder` what `build.sh` would, given `options` before the folder and `flags` after it.
pub fn install(scene: &Scene, options: &[&str], folder: &str, flags: &[&str]) {
    let key = options.iter().chain(flags).map(|word| word.to_string()).collect();
    let archive = BUILDS.lock().unwrap().entry(key).or_default().clone();
    let archive = archive.get_or_init(|| build(scene, options, flags));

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

    let archive = work.path().join("built.tar");
    Running::start(scene.command("tar").arg("-cf").arg(&archive).arg("-C").arg(folder).arg("."))
        .succeed();
    fs::read(archive).unwrap()
}
