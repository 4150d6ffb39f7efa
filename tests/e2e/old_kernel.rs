//! Boots the oldest supported kernel in QEMU, and records there.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use crate::support::*;

/// Lists all that Python reads to run the workloads.
const LIST_PYTHON: &str = "
import __future__, ctypes, multiprocessing.popen_fork, multiprocessing.connection, sys, threading
for module in list(sys.modules.values()):
    print(getattr(module, '__file__', None) or '')
    print(getattr(module, '__cached__', None) or '')
print(sys.executable)
print(*(line.split()[-1] for line in open('/proc/self/maps')), sep='\\n')
";

/// Packs the files named on stdin, with their libraries and every link that leads to them.
const PACK: &str = r#"
set -e
while read -r file; do
    case $file in /*) [ -f "$file" ] || continue ;; *) continue ;; esac
    echo "$file"
    case $file in *.py | *.pyc) ;; *) ldd "$file" 2>/dev/null | grep -o '/[^ ]*' || true ;; esac
done | sort -u | while read -r file; do
    mkdir -p "root$(dirname "$file")"
    cp -Lp "$file" "root$file"
done
cd root
mkdir -p dev proc sys tmp
find . | cpio --quiet --create --format newc > ../initramfs
"#;

#[test]
fn linux_5_10_runs_the_whole_program() {
    let scene = Scene::new();
    let kernel = need!(tool("linux-5.10/vmlinuz"));
    let python = need!(Python::conda("3.12"));
    let driver = scene.build_gpu("driver", &[]);
    let busybox =
        Running::start(scene.command("sh").args(["-c", "command -v busybox"])).succeed().stdout;

    let (busybox, workloads) = (busybox.trim(), source("tests/workloads"));
    let init = format!(
        "#!{busybox} sh
        {busybox} mkdir -p /applets; {busybox} --install -s /applets; export PATH=/applets
        mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev; cd /tmp
        export LD_LIBRARY_PATH={driver} SIMULATED_GPU_DIR=/tmp SIMULATED_GPU_LOG=1
        section() {{ echo \"=== $1\"; shift; \"$@\" 2>&1; }}
        section kernel uname -r
        section verifier sh -c '{GPUPROF} record -v -- true 2>&1 | tail -n 60'
        section summary {GPUPROF} record -- {python} {workloads}/counts.py < /dev/null
        section truth sh -c 'cut -f 1-4,6 truth.log | sort | uniq -c'
        for view in launches ioctls; do section $view {GPUPROF} export out.gpuprof --view $view; done
        section cpu sh -c '{GPUPROF} export out.gpuprof --view cpu | grep variants'
        cp out.gpuprof native.gpuprof
        mkfifo ready; {python} {workloads}/locked.py > ready & read line < ready; sleep 1
        section attach {GPUPROF} record -p $! -d 1
        section blocked cat out.folded
        section native sh -c '{GPUPROF} export native.gpuprof --view launches --native | grep variants'
        section end poweroff -f
        ",
        driver = driver.display(),
        python = python.program.display(),
        workloads = workloads.display(),
    );
    fs::create_dir(scene.path("root")).unwrap();
    fs::write(scene.path("root/init"), init).unwrap();
    fs::set_permissions(scene.path("root/init"), fs::Permissions::from_mode(0o755)).unwrap();

    let mut files = vec![PathBuf::from(GPUPROF), busybox.into(), source("examples/tiny_cuda.py")];
    files.extend(["harness.py", "counts.py", "locked.py"].map(|name| workloads.join(name)));
    files.extend(["libcuda.so.1", "libnvidia-ml.so.1"].map(|name| driver.join(name)));
    let mut list = Running::start(python.run(&scene).args(["-c", LIST_PYTHON])).succeed().stdout;
    list.extend(files.iter().map(|file| format!("{}\n", file.display())));
    let mut pack = Running::start(scene.command("sh").args(["-c", PACK]));
    pack.send(list.as_bytes());
    pack.succeed();

    let mut qemu = scene.command("qemu-system-x86_64");
    qemu.args([
        "-accel",
        "tcg",
        "-nic",
        "none",
        "-m",
        "1G",
        "-smp",
        "2",
        "-nographic",
        "-no-reboot",
    ]);
    qemu.args(["-initrd", "initramfs", "-append", "console=ttyS0 loglevel=1 panic=-1", "-kernel"]);
    let console = Running::start(qemu.arg(kernel)).succeed().stdout.replace('\r', "");
    let section = |name: &str| {
        let (_, rest) = console.split_once(&format!("=== {name}\n")).expect(&console);
        rest.split_once("=== ").expect(&console).0
    };
    let view = |name| {
        let rows = section(name).lines().filter(|line| line.contains(" (pid "));
        Folded::parse(&Vec::from_iter(rows).join("\n"))
    };

    assert!(section("kernel").starts_with("5.10."), "{console}");
    assert!(!section("verifier").contains("no eBPF"), "{}", section("verifier"));
    assert!(section("summary").contains("8,016 launches"), "{console}");
    assert!(section("summary").contains("GPU 1: Simulated GPU"), "{console}");
    let repeated = section("truth").lines().map(|line| {
        let (count, entry) = line.trim_start().split_once(' ').unwrap();
        let (call, stack) = entry.rsplit_once('\t').unwrap();
        format!("{call}\t0\t{stack}\n").repeat(count.parse().unwrap())
    });
    let truth = Truth::parse(&repeated.collect::<String>());
    assert_eq!(view("launches").counts(), truth.counts("launch"));
    assert_eq!(view("ioctls").counts(), truth.counts("ioctl"));
    let native = view("native");
    assert_eq!(native.weight(&["[native] ffi_call"]), 8016.0, "{console}");
    assert!(view("cpu").weight(&["variants ("]) > 0.0);
    let waiting = frame_at("wait_for_lock", "locked.py", "waits here");
    assert!(view("blocked").weight(&[&waiting, "[wait] lock"]) > 0.9 * SECOND, "{console}");
}
