//! Two arm64 machines: one like a Jetson Orin, and one like a Grace, with pages larger than 4 KiB
//! and signed return addresses.

mod build;
mod checks;

use super::{
    essentials,
    guest::{Booted, Machine},
    refusals,
};
use crate::support::*;

const QEMU: &str = "qemu-system-aarch64";

/// Each with its root folder among the tools.
const MACHINES: [(Machine, &str); 2] = [
    (
        Machine {
            kernel: "arm64-linux-5.10",
            qemu: &[QEMU, "-machine", "virt", "-cpu", "cortex-a76"],
            console: "ttyAMA0",
        },
        "arm64-bookworm",
    ),
    (
        Machine {
            kernel: "arm64-linux-6.12",
            // QEMU's own kind of signature is much quicker than Arm's.
            qemu: &[QEMU, "-machine", "virt", "-cpu", "max,pauth-impdef=on,sve=off,sme=off"],
            console: "ttyAMA0",
        },
        "arm64-trixie",
    ),
];

#[test]
#[ignore = "long"]
fn arm64_machines_record_as_others_do() {
    let scene = Scene::new();
    let parts = need!(build::Parts::build(&scene));
    let steps = [&essentials::STEPS[..], &checks::STEPS, &["lockdown"]].concat();
    let boot = |(machine, root): (Machine, _)| machine.boot(&scene, &parts.image(root)?, &steps);
    for guest in MACHINES.map(boot).map(|booted| booted.map(Booted::finish)).into_iter().flatten() {
        essentials::check(&guest);
        checks::check(&guest);
        refusals::check(&guest, &steps);
    }
}
