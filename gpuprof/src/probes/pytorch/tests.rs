//! Holds the tables against PyTorch's own libraries.

use std::{fs, path::Path};

use super::*;
use crate::{access, native::Elf, probes::library_of, tools};

/// Asserts that the libraries in `folder` have each hook, under one symbol.
fn assert_has_all_hooks(folder: &Path, is_arm64: bool) {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap().flatten() {
        let Some(library) = library_of(&entry.file_name().to_string_lossy()) else { continue };
        let file = access::open_own(&entry.path()).unwrap();
        let elf =
            library.add_symbols(Elf::read_layout_for(&file, is_arm64).unwrap(), &file).unwrap();
        let exports = elf.symbols.keys().map(|symbol| library.export(symbol).unwrap());
        found.extend(exports.map(|export| export.function.role.hook().unwrap()));
        if is_arm64 == IS_ARM64 {
            let sites = library.probe_sites(&file).unwrap();
            assert_eq!(sites.len(), elf.symbols.len());
            // Single-stepping the busiest would cost many times the budget.
            let is_stepped = |hook| {
                sites.values().any(|site| site.is_stepped && site.function.role == Role::Hook(hook))
            };
            assert!(is_arm64 || !is_stepped(Tensor) && !is_stepped(CloseRange(RecordFunction)));
        }
    }
    let ranges =
        [RecordFunction, Nvtx].into_iter().flat_map(|kind| [OpenRange(kind), CloseRange(kind)]);
    for hook in ranges.chain([Tensor, OutOfMemory, Backward]) {
        let count = found.iter().filter(|&&other| other == hook).count();
        assert_eq!(count, 1, "{hook:?} in {}", folder.display());
    }
}

#[test]
fn the_newest_wheel_has_all_hooks() {
    let Some(folder) = tools::tool("torch-cuda/lib/python3.12/site-packages/torch/lib") else {
        return;
    };
    assert_has_all_hooks(&folder, IS_ARM64);
}

#[test]
#[ignore = "needs 2 GB of wheels"]
fn older_and_arm64_torch_wheels_have_all_hooks() {
    let Some(folder) = tools::tool("torch-wheels") else { return };
    for wheel in ["2.0.1-x86_64", "2.4.1-x86_64", "2.16.0-aarch64"] {
        assert_has_all_hooks(&folder.join(wheel), wheel.ends_with("aarch64"));
    }
}
