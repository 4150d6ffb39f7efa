//! Installs each package, and records with it.

use std::{
    env::consts::ARCH,
    fs,
    path::{Path, PathBuf},
};

use crate::support::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const NOTICES: [&str; 4] =
    ["LICENSE-MIT", "THIRD-PARTY.txt", "inferno-source.tar.gz", "rust/COPYRIGHT-library.html"];
/// It takes both things that the binary embeds: the eBPF object and the library for the job.
const RECORD: &str =
    "record --budget off --kernel-times -- \"$PYTHON\" tests/workloads/timed.py plain";

/// A file that `cargo xtask dist` makes.
fn package(name: &str) -> Option<PathBuf> {
    let path = Path::new(GPUPROF).ancestors().nth(2).unwrap().join("dist").join(name);
    if !path.exists() {
        skip(&format!("{name} is missing; run `cargo xtask test --long packages`"));
    }
    path.exists().then_some(path)
}

fn wheel(machine: &str) -> Option<PathBuf> {
    package(&format!("gpuprof-{VERSION}-py3-none-manylinux_2_28_{machine}.whl"))
}

/// A scene with its own copy of the jobs.
fn with_jobs() -> Option<Scene> {
    let mut scene = Scene::with_cupti()?;
    scene.set("PYTHON", Python::system().program);
    scene.set("CHECKOUT", source(""));
    sh(
        &scene,
        "mkdir tests; cp -R \"$CHECKOUT/tests/workloads\" tests; cp -R \"$CHECKOUT/examples\" .",
    );
    Some(scene)
}

#[track_caller]
fn sh(scene: &Scene, script: &str) -> String {
    Running::start(scene.command("sh").args(["-euc", script])).succeed().stdout
}

/// Runs a script that cannot see the checkout, and whose mounts end with it.
#[track_caller]
fn apart(scene: &Scene, script: &str) -> String {
    let script = format!("mount -t tmpfs none \"$CHECKOUT\"\n{script}");
    Running::start(scene.command("unshare").args(["--mount", "sh", "-euc", &script]))
        .succeed()
        .stdout
}

#[track_caller]
fn assert_recorded(scene: &Scene) {
    let truth = scene.truth();
    assert_eq!(truth.counts("launch").values().sum::<u64>(), 100);
    assert_eq!(scene.view("launches").counts(), truth.counts("launch"));
    assert_eq!(scene.view("ioctls").counts(), truth.counts("ioctl"));
    let measured = scene.view("kernels").weight(&["work (timed.py:"]);
    assert_near("the kernels' time", measured, truth.time("operation"), 100.0);
}

#[track_caller]
fn assert_has_notices(folder: &Path) {
    for name in NOTICES {
        assert!(folder.join(name).is_file(), "no {name} in {}", folder.display());
    }
}

#[test]
fn the_man_page_has_every_command_and_option_of_the_help() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let page = scene.run(&["man"]).stdout.replace("\\-", "-");
    let help = scene.run(&["--help"]).stdout;
    let list = help.split_once("Commands:\n").unwrap().1.split_once("\n\n").unwrap().0;
    let names = list.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names = Vec::from_iter(names.filter(|name| !["", "help"].contains(name)));
    assert!(names.contains(&"record"), "{help}");
    assert_eq!(page.matches("\n.SH GPUPROF ").count(), names.len(), "{page}");

    for name in names {
        let heading = format!(".SH GPUPROF {}\n", name.to_uppercase());
        let section = page.split_once(&heading).unwrap().1.split_once("\n.SH ").unwrap().0;
        let help = scene.run(&[name, "-h"]).stdout;
        let is_own =
            |word: &&str| word.starts_with("--") && !["--help", "--verbose"].contains(word);
        for option in help.split([' ', '\n', '[', ']', '=', '|', '>', ',', ';']).filter(is_own) {
            assert!(section.contains(option), "no {option} in: {section}");
        }
    }
}

#[test]
fn bash_completes_commands_options_and_their_values() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    fs::write(scene.path("script"), scene.run(&["completions", "bash"]).stdout).unwrap();
    let complete = |line: &str| {
        let script = format!(
            ". ./script; COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _gpuprof gpuprof \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo ${{COMPREPLY[*]}}"
        );
        Running::start(scene.command("bash").args(["-c", &script])).succeed().stdout
    };
    assert_eq!(complete("gpuprof re"), "record report\n");
    assert_eq!(complete("gpuprof record --kern"), "--kernel-times\n");
    assert_eq!(complete("gpuprof export --view gpu-"), "gpu-idle gpu-memory\n");
}

#[test]
#[ignore = "long"]
fn the_wheel_records_from_a_new_venv() {
    let mut scene = need!(with_jobs());
    scene.set("WHEEL", need!(wheel(ARCH)));
    sh(&scene, "\"$PYTHON\" -m venv venv; venv/bin/pip install --no-index \"$WHEEL\"");
    let found = apart(&scene, &format!(". venv/bin/activate; gpuprof {RECORD}; man -w gpuprof"));
    assert_recorded(&scene);
    assert!(found.ends_with("/venv/share/man/man1/gpuprof.1\n"), "{found}");
    let info = sh(&scene, "echo venv/lib/*/site-packages/gpuprof-*.dist-info");
    assert_has_notices(&scene.path(info.trim()).join("licenses"));

    sh(&scene, "venv/bin/pip uninstall --yes gpuprof");
    assert_eq!(sh(&scene, "find venv -type f -path '*gpuprof*'"), "");
}

#[test]
#[ignore = "long"]
fn the_wheels_pass_auditwheel_and_twine() {
    let checkers = need!(tool("wheel-checkers/bin"));
    let scene = Scene::new();
    for machine in ["x86_64", "aarch64"] {
        let wheel = need!(wheel(machine));
        let run = |program, arguments: &[&str]| {
            let mut command = scene.command(checkers.join(program));
            Running::start(command.args(arguments).arg(&wheel)).succeed().stdout
        };
        run("twine", &["check", "--strict"]);
        let verdict = run("auditwheel", &["show"]);
        let minor = verdict.split_once("\"manylinux_2_").and_then(|parts| parts.1.split_once('_'));
        let (minor, rest) = minor.unwrap_or_else(|| panic!("{verdict}"));
        assert!(minor.parse::<u32>().unwrap() <= 28 && rest.starts_with(machine), "{verdict}");
    }
}

#[test]
#[ignore = "long"]
fn the_deb_records_and_the_system_finds_its_manual_and_completions() {
    let scene = need!(with_jobs());
    let machine = sh(&scene, "dpkg --print-architecture");
    let deb = need!(package(&format!("gpuprof_{VERSION}_{}.deb", machine.trim())));
    fs::copy(deb, scene.path("gpuprof.deb")).unwrap();
    let script = format!(
        "mkdir layers; mount -t tmpfs none layers
         for folder in etc usr var; do
             mkdir layers/$folder layers/$folder.work
             mount -t overlay none /$folder \
                 -o lowerdir=/$folder,upperdir=$PWD/layers/$folder,workdir=$PWD/layers/$folder.work
         done
         export HOME=$PWD PATH=/usr/sbin:/usr/bin:/sbin:/bin
         dpkg --install --path-include='*' gpuprof.deb
         dpkg --verify gpuprof >changed
         gpuprof {RECORD}
         man --warnings gpuprof >page 2>warnings
         fish -c 'complete -C \"gpuprof flame\"' >fish.out
         zsh -c 'autoload compinit; compinit -u; echo $_comps[gpuprof]' >zsh.out
         cp -R /usr/share/doc/gpuprof/licences .
         dpkg --purge gpuprof
         find layers/usr -path '*gpuprof*' >left"
    );
    apart(&scene, &script);
    assert_recorded(&scene);
    assert_has_notices(&scene.path("licences"));
    assert!(scene.read("page").contains("GPUPROF RECORD"));
    assert!(scene.read("fish.out").starts_with("flamegraph\t"));
    assert_eq!(scene.read("zsh.out"), "_gpuprof\n");
    assert_eq!(["changed", "warnings", "left"].map(|name| scene.read(name)), ["", "", ""]);
}

/// In a root that has nothing but that glibc, which the job runs on too.
#[test]
#[ignore = "long"]
fn the_tarball_records_on_glibc_2_28() {
    let mut scene = need!(with_jobs());
    let name = format!("gpuprof-{VERSION}-{ARCH}-linux");
    let toolchain = need!(tool(&format!("gcc-{ARCH}")));
    scene.set("TARBALL", need!(package(&format!("{name}.tar.gz"))));
    scene.set("CONDA", need!(tool("python3.11")));
    scene.set("PYTHON", "/python/bin/python3");
    scene.set("CC", toolchain.join(format!("bin/{ARCH}-conda-linux-gnu-gcc")));
    sh(
        &scene,
        "(cd \"${TARBALL%/*}\"; sha256sum --check SHA256SUMS)
         tar -xzf \"$TARBALL\"
         for part in '' --cupti; do
             sh \"$CHECKOUT/tests/simulated_gpu/build.sh\" $part driver -O1 \
                 -include sys/syscall.h '-Dgettid()=((int)syscall(SYS_gettid))'
         done",
    );
    let script = format!(
        "root=$PWD/root; mkdir root; mount -t tmpfs none root
         mkdir -p root/lib64 root/python root/proc root/sys root/dev \"root$PWD\"
         ln -s lib64 root/lib
         cp -a \"$($CC -print-sysroot)\"/lib64/. \"$CONDA\"/lib/libgcc_s.so.1 root/lib64
         for folder in /proc /sys /dev; do mount --rbind $folder root$folder; done
         mount --bind \"$CONDA\" root/python
         mount --bind . \"root$PWD\"
         unshare --root \"$root\" --wd \"$PWD\" /lib64/libc.so.6
         unshare --root \"$root\" --wd \"$PWD\" {name}/bin/gpuprof {RECORD}"
    );
    let said = apart(&scene, &script);
    assert!(said.contains("release version 2.28."), "{said}");
    assert_recorded(&scene);

    let licences = scene.path(&name).join("share/doc/gpuprof/licences");
    assert_has_notices(&licences);
    let notices = fs::read_to_string(licences.join("THIRD-PARTY.txt")).unwrap();
    let holders =
        ["Meta Platforms", "iced project", "Lea Verou", "The Inter Project", "\naya-ebpf "];
    for words in holders.into_iter().chain(["COMMON DEVELOPMENT AND DISTRIBUTION LICENSE"]) {
        assert!(notices.contains(words), "no {words:?} among the notices");
    }
}

/// It installs the last commit, not the files as they are.
#[test]
#[ignore = "long"]
fn cargo_installs_from_git_a_binary_that_records() {
    let scene = need!(with_jobs());
    sh(
        &scene,
        "git init --quiet --bare --initial-branch main gpuprof.git
         git -c 'safe.directory=*' -C \"$CHECKOUT\" push --quiet \"$PWD/gpuprof.git\" HEAD:refs/heads/main",
    );
    let url = format!("file://{}", scene.path("gpuprof.git").display());
    let mut cargo = scene.command(env!("CARGO"));
    cargo.args(["install", "--locked", "--git", &url, "gpuprof"]);
    cargo.env("CARGO_HOME", scene.path("cargo")).env_remove("CARGO_TARGET_DIR");
    // Not `Running`, which would take so long a silence for a hang.
    let built = cargo.output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));

    apart(&scene, &format!("rm -rf gpuprof.git cargo/git; cargo/bin/gpuprof {RECORD}"));
    assert_recorded(&scene);
}
