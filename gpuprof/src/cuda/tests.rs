//! Holds the errors against NVIDIA's real header, and the naming of kernels against PyTorch's library.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    process::Command,
};

use super::{
    errors::ERRORS,
    kernel_frame,
    launch_sites::{Launched, Launcher, RegisteredKernels, calls_of},
};
use crate::{
    native::{Mapping, Modules},
    probes::cc::{self, output_of},
    recording::Frame,
    tools,
};

#[test]
fn every_error_has_the_headers_number() {
    let Some(header) = tools::tool("headers/cuda.h") else { return };
    let facts = ERRORS.iter().map(|(number, name)| format!("CUDA_ERROR_{name} == {number}"));
    cc::assert_all(&header, facts);
}

/// How the symbol of a kernel's handle ends.
const HANDLE: &str = "E8__handle";

/// Each call of the runtime that `objdump` finds, with the symbol of the handle that it shows being
/// loaded last before that.
fn launches_in(library: &std::path::Path, code: Range<u64>) -> Vec<(u64, String)> {
    let limits =
        [format!("--start-address={}", code.start), format!("--stop-address={}", code.end)];
    let listing = output_of(Command::new("objdump").arg("-d").args(limits).arg(library));
    let mut handle = "";
    let launch = |line| {
        let line: &str = line;
        if line.contains(HANDLE) && line.contains("mov") {
            handle = line;
        }
        let (address, _) = line.strip_suffix("<__cudaLaunchKernel@plt>")?.split_once(':')?;
        Some((u64::from_str_radix(address.trim(), 16).ok()?, std::mem::take(&mut handle).into()))
    };
    listing.lines().filter_map(launch).collect()
}

/// nvcc gives each stub a static handle, whose symbol names the kernel. gpuprof does not read those.
#[test]
fn in_pytorchs_library_the_calls_of_the_runtime_give_every_kernel() {
    let Some(path) =
        tools::tool("torch-cuda/lib/python3.12/site-packages/torch/lib/libtorch_cuda.so")
    else {
        return;
    };
    let listing = output_of(Command::new("nm").arg("--defined-only").arg(&path));
    let symbols = listing.lines().filter_map(|line| {
        let [address, kind, name] = *Vec::from_iter(line.split(' ')) else { return None };
        Some((u64::from_str_radix(address, 16).ok()?, kind, name))
    });
    let handles = symbols.clone().map(|(.., name)| name).filter(|name| name.ends_with(HANDLE));
    let handles = BTreeSet::from_iter(handles).len();
    assert!(handles > 20_000);

    let mut mapping = Mapping {
        start: 0,
        end: 0,
        offset: 0,
        inode: 0,
        path: path.to_str().unwrap().into(),
        is_deleted: false,
        module: None,
    };
    Modules::default().open(std::process::id(), &mut mapping).unwrap();
    let module = mapping.module.unwrap();

    let functions = symbols.filter(|(_, kind, _)| "tTwW".contains(kind));
    let functions = BTreeSet::from_iter(functions.map(|(address, ..)| address));
    let registered = RegisteredKernels::read(&module);
    let mut named = BTreeMap::new();
    for &function in &functions {
        let Some(code) = module.function_code(function) else { continue };
        let launcher = LazyCell::new(|| Launcher::at(&module, &registered, function).unwrap());
        for address in
            calls_of(&module, &code, "__cudaLaunchKernel").map(|call| call.addresses().start)
        {
            let Some(Launched::Kernel(kernel)) = launcher.launched(address, None) else {
                panic!("the call at {address:x} has no kernel");
            };
            named.insert(address, kernel);
        }
    }
    assert!(named.len() > 40_000);
    let kernels = BTreeSet::from_iter(named.values());
    assert_eq!(kernels.len(), handles);

    // All of the code would take `objdump` minutes. A handle's symbol has its own way to write lambdas.
    let middle = *named.keys().nth(named.len() / 2).unwrap();
    let start = *functions.range(..middle).next_back().unwrap();
    let shown = launches_in(&path, start..start + (1 << 20));
    assert!(shown.len() > 100);
    for (address, handle) in shown {
        let up_to_lambda = named[&address].split("Ul").next().unwrap();
        assert!(handle.contains(up_to_lambda), "at {address:x}: {up_to_lambda} for {handle}");
    }

    let frames = Vec::from_iter(kernels.iter().step_by(5).map(|kernel| kernel_frame(kernel)));
    for Frame { name, file: full, .. } in &frames {
        assert!(!name.starts_with("_Z") && name.len() < 150, "{name}");
        let words = |text| {
            let words = str::split(text, |mark: char| !mark.is_alphanumeric() && mark != '_');
            // A number has its suffix only in the full name.
            BTreeSet::from_iter(words.map(|word| word.trim_end_matches(['u', 'l'])))
        };
        let is_demangled = !full.starts_with("_Z");
        assert!(!is_demangled || words(name).is_subset(&words(full)), "{name} for {full}");
    }
}
