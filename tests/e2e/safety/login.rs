//! An ordinary user with a venv and the real sudo, who exists only in namespaces of the test's own.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    process::Command,
};

use crate::support::*;

pub const USER: u32 = 61_234;
/// The database does not list the user in it, as after `newgrp`.
const EXTRA_GROUP: u32 = 61_235;
pub const PASSWORD: &str = "sesame";
const HASH: &str = "$6$gpuprof$VEif/JnB24sfZ9hF76mPUaJFQNBruhXMRulJ/vdMsVXcpg3re8PB.RsN66YqUXnC9rnwHP7.4pXrr65vX/.A8/";
/// The system's first Python may be closed to other users.
pub const PYTHON: &str = "/usr/bin/python3";

/// Makes the scene the user's home. `rule` is their line in sudoers, after the host.
pub fn create_user(scene: &Scene, rule: &str) -> Option<()> {
    if !["/usr/bin/sudo", PYTHON].iter().all(|path| fs::exists(path).unwrap()) {
        skip("sudo or the system's python3 is missing; run `cargo xtask setup`");
        return None;
    }
    for folder in ["etc", "venv/bin"] {
        fs::create_dir_all(scene.path(folder)).unwrap();
    }
    scene.copy_program(GPUPROF, "venv/bin/gpuprof");
    symlink(PYTHON, scene.path("venv/bin/venv-python")).unwrap();
    let mut copy = scene.command("cp");
    copy.arg("-r").args([source("tests/workloads"), source("examples/tiny_cuda.py")]).arg(".");
    Running::start(&mut copy).succeed();
    fs::rename(scene.path("tiny_cuda.py"), scene.path("workloads/tiny_cuda.py")).unwrap();
    Running::start(scene.command("chown").args(["-R", &format!("{USER}:{USER}"), "."])).succeed();

    let home = scene.path("").display().to_string();
    let sudoers = format!(
        "Defaults env_reset, use_pty, !fqdn, !lecture, !syslog, !mail_no_user, logfile={home}/sudo.log, loglinelen=0\n\
         Defaults secure_path=/usr/sbin:/usr/bin:/sbin:/bin\ntester ALL={rule}\n"
    );
    for (name, text) in [
        ("passwd", format!("root:x:0:0::/root:/bin/sh\ntester:x:{USER}:{USER}::{home}:/bin/sh\n")),
        ("group", format!("root:x:0:\ntester:x:{USER}:\n")),
        ("shadow", format!("root:*:20000:0:99999:7:::\ntester:{HASH}:20000:0:99999:7:::\n")),
        ("sudoers", sudoers),
    ] {
        let path = scene.path("etc").join(name);
        fs::write(&path, text).unwrap();
        let mode = if name == "sudoers" { 0o440 } else { 0o644 };
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }
    Some(())
}

/// The user's shell, with no terminal, which activates the venv and then runs `script`.
pub fn shell(scene: &Scene, script: &str) -> Command {
    login(scene, &[], script)
}

/// As [`shell`], on a terminal that stdin types on and stdout shows.
pub fn terminal(scene: &Scene, script: &str) -> Command {
    login(scene, &[PYTHON, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"], script)
}

fn login(scene: &Scene, wrapper: &[&str], script: &str) -> Command {
    const ENTER: &str = "
        for file in passwd group shadow sudoers; do mount --bind etc/$file /etc/$file; done
        mount -t tmpfs run /run; hostname localhost; exec \"$@\"";
    let mut command = scene.command("unshare");
    // A failing test prints the environment, so the developer's stays out of it.
    let set =
        command.get_envs().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())));
    let set = Vec::from_iter(set);
    command.env_clear().envs(set).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command.args(["--mount", "--uts", "--net", "sh", "-ec", ENTER, "sh", "setpriv"]);
    command.args([format!("--reuid={USER}"), format!("--regid={USER}")]);
    command.arg(format!("--groups={USER},{EXTRA_GROUP}")).args(wrapper);
    // These come after the shell's start, so its own /proc/PID/environ does not have them.
    let activate =
        "export PATH=\"$PWD/venv/bin:/usr/bin:/bin\" VIRTUAL_ENV=\"$PWD/venv\" PYTHONPATH=/nowhere";
    // sudo lowers the hard limit on cores, which root in a container cannot raise again.
    let limits = "umask 007; ulimit -S -s 7777; ulimit -S -n 777; ulimit -c 0";
    command.args(["sh", "-c", &format!("{activate}; {limits}\n{script}")]);
    command.env("HOME", scene.path("")).env("SUDO_PROMPT", "Password?\n");
    command
}
