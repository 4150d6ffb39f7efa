//! The kernels of three releases of Debian, with this machine's programs.

use std::path::{Path, PathBuf};

use super::{essentials, guest::Machine, image::Image, refusals, removal};
use crate::support::*;

/// A kernel, the way to end a recorder if probes come off one by one there, and the refusals to try.
type Kernel = (&'static str, &'static [&'static str], &'static [&'static str]);

/// Its verifier accepts the least.
const OLDEST: Kernel =
    ("linux-5.10", &["interrupted"], &["no_btf", "old_kernel", "lockdown", "unseen_lockdown"]);
/// Lockdown is the refusal that differs between kernels.
const NEWER: [Kernel; 2] = [
    ("linux-6.1", &["killed"], &["no_btf", "old_kernel", "lockdown", "unseen_lockdown"]),
    ("linux-6.12", &[], &["lockdown", "unseen_lockdown"]),
];

/// Lists all that Python reads to run the workloads.
const LIST_PYTHON: &str = "
import __future__, ctypes, multiprocessing.popen_fork, multiprocessing.connection, sys, threading
for module in list(sys.modules.values()):
    print(getattr(module, '__file__', None) or '')
    print(getattr(module, '__cached__', None) or '')
print(sys.executable)
print(*(line.split()[-1] for line in open('/proc/self/maps')), sep='\\n')
";

fn image(scene: &Scene, kernel: &str) -> Option<PathBuf> {
    let image = Image::new(scene, "root");
    let python = Python::conda("3.12")?;
    let run = |command: &mut _| Running::start(command).succeed().stdout;
    image.borrow(&run(python.run(scene).args(["-c", LIST_PYTHON])));
    image.link(&python.program, "programs/python3");
    for (program, link) in [("busybox", "busybox"), ("setarch", "programs/setarch")] {
        let path = run(scene.command("sh").args(["-c", "command -v $0", program]));
        image.borrow(&path);
        image.link(Path::new(path.trim()), link);
    }
    image.copy(&tool(&format!("{kernel}/overlay.ko"))?, &format!("modules/{kernel}.ko"));
    // The kernel would take longer to unpack its debugging information than to boot.
    run(scene.command("strip").args([GPUPROF, "-o", "gpuprof"]));
    let driver = scene.build_gpu("driver", &[]);
    for (path, link) in [(scene.path("gpuprof"), "programs/gpuprof"), (driver, "driver")] {
        image.borrow(&run(scene.command("find").arg(&path)));
        image.link(&path, link);
    }
    Some(image.pack())
}

matrix!(
    each_kernel_runs_the_whole_program_and_says_when_it_cannot,
    Load::Timed,
    sample: [OLDEST],
    rest: NEWER,
);

fn each_kernel_runs_the_whole_program_and_says_when_it_cannot((kernel, endings, refusals): Kernel) {
    let scene = Scene::new();
    let image = need!(image(&scene, kernel));
    let machine = Machine { kernel, qemu: &["qemu-system-x86_64"], console: "ttyS0" };
    let steps = [endings, &["overlays"], &essentials::STEPS, refusals].concat();
    let guest = need!(machine.boot(&scene, &image, &steps)).finish();
    endings.iter().for_each(|step| removal::check(&guest, step));
    guest.open("overlays");
    essentials::check(&guest);
    refusals::check(&guest, refusals);
}
