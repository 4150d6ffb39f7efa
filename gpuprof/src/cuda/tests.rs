//! Holds the tables against NVIDIA's real header, and the naming of kernels against PyTorch's library.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    fs,
    ops::Range,
    process::Command,
};

use super::{
    Export,
    arguments::{LOCATION_DEVICE, MEMORY_TYPE_HOST, MEMORY_TYPE_UNIFIED, OPERAND_POINTER},
    errors::ERRORS,
    functions::{FUNCTIONS, split_symbol},
    kernel_frame,
    launch_sites::{Launched, Launcher, Registered, calls_of},
    signature::{self, Layout, Parameter, Parameter::*, Side},
};
use crate::{
    native::{Elf, Mapping, Modules},
    recording::Frame,
    tools,
};

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Each symbol that the header declares, with its parameters. A driver's own build sees the old ones.
fn prototypes(header: &std::path::Path) -> Vec<(String, Vec<String>)> {
    let modes =
        ["-DPLAIN", "-DCUDA_API_PER_THREAD_DEFAULT_STREAM", "-D__CUDA_API_VERSION_INTERNAL"];
    let mut prototypes = Vec::new();
    for mode in modes {
        let text = output_of(Command::new("cc").args(["-E", "-P", mode]).arg(header));
        for declaration in text.split(';') {
            let Some((_, rest)) = declaration.rsplit_once("CUresult ") else { continue };
            let Some((name, parameters)) = rest.split_once('(') else { continue };
            let parameters = parameters.trim_end_matches(')').split(',');
            prototypes.push((name.trim().into(), parameters.map(|it| it.trim().into()).collect()));
        }
        // That build declares the newest forms under their plain names too, before the old ones.
        if mode == modes[2] {
            prototypes.reverse();
            let mut seen = BTreeSet::new();
            prototypes.retain(|(name, _): &(String, _)| seen.insert(name.clone()));
        }
    }
    prototypes
}

/// Whether a parameter that is declared so can mean this.
fn can_mean(declaration: &str, parameter: Parameter) -> bool {
    let (kind, name) = declaration.split_at(declaration.rfind([' ', '*']).unwrap() + 1);
    let kind = kind.replace("const ", "").replace(' ', "");
    let is = |kinds: &[&str], names: &[&str]| {
        kinds.contains(&&*kind) && (names.is_empty() || names.contains(&name))
    };
    let is_side = |side, start| {
        name.starts_with(start)
            && match side {
                Side::Host => is(&["void*"], &[]),
                Side::Device => is(&["CUdeviceptr", "CUarray"], &[]) && name.len() > 3,
                _ => is(&["CUdeviceptr"], &["dst", "src"]),
            }
    };
    let axis = |axis: usize| ["X", "Y", "Z"][axis];
    let handles = ["CUfunction", "CUkernel", "CUmodule", "CUlibrary", "CUcontext", "CUgreenCtx"];
    let memory = ["CUdeviceptr", "void*", "CUmemGenericAllocationHandle"];
    let is_handle = |kind: &str| handles.contains(&kind) || memory.contains(&kind);
    match parameter {
        Skip => true,
        Subject => is_handle(&kind) || is(&["CUevent", "CUstream", "CUgraphExec"], &[]),
        Owner => is(&["CUmodule", "CUlibrary", "CUkernel", memory[2]], &[]),
        Stream => is(&["CUstream"], &[]),
        Ordinal => is(&["CUdevice"], &[]),
        Grid(at) => is(&["unsignedint"], &[&format!("gridDim{}", axis(at))]),
        Block(at) => is(&["unsignedint"], &[&format!("blockDim{}", axis(at))]),
        Size => is(&["size_t"], &["ByteCount", "bytesize", "size", "N", "Width", "Height"]),
        Width => is(&["size_t"], &["WidthInBytes"]),
        Count => is(&["size_t"], &["count", "numOps"]),
        To(side) => is_side(side, "dst"),
        From(side) => is_side(side, "src"),
        Text => is(&["char*"], &["name"]),
        TextOutput => is(&["char**"], &["name"]),
        UuidOutput => is(&["CUuuid*"], &[]),
        PitchOutput => is(&["size_t*"], &["pPitch"]),
        Output => kind.strip_suffix('*').is_some_and(is_handle),
        Struct(layout) | Array(layout) => STRUCTS.iter().any(|(own, c_type, members)| {
            let is_named = members.is_empty() || members.contains(' ') || *members == name;
            std::ptr::eq(*own, layout) && kind == format!("{c_type}*") && is_named
        }),
        Location => false,
    }
}

const COPY_2D_MEMBERS: &str =
    "srcMemoryType srcHost srcDevice dstMemoryType dstHost dstDevice WidthInBytes Height";
const COPY_3D_MEMBERS: &str =
    "srcMemoryType srcHost srcDevice dstMemoryType dstHost dstDevice WidthInBytes Height Depth";

/// Each layout's type and members. For an array of plain values, its parameter's name instead.
static STRUCTS: &[(&Layout, &str, &str)] = &[
    (
        &signature::LAUNCH_CONFIG,
        "CUlaunchConfig",
        "gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ hStream",
    ),
    (&signature::COPY_2D, "CUDA_MEMCPY2D", COPY_2D_MEMBERS),
    (&signature::COPY_3D, "CUDA_MEMCPY3D", COPY_3D_MEMBERS),
    (&signature::COPY_3D, "CUDA_MEMCPY3D_PEER", COPY_3D_MEMBERS),
    (
        &signature::COPY_OPERATION,
        "CUDA_MEMCPY3D_BATCH_OP",
        "src.type src.op.ptr.ptr dst.type dst.op.ptr.ptr extent.width extent.height extent.depth",
    ),
    (&signature::ALLOCATION_PROPERTIES, "CUmemAllocationProp", "location.type location.id"),
    (&signature::ADDRESSES_TO, "CUdeviceptr", "dsts"),
    (&signature::ADDRESSES_FROM, "CUdeviceptr", "srcs"),
    (&signature::SIZES, "size_t", "sizes"),
];

#[test]
fn every_parameter_is_where_the_header_has_it() {
    let Some(header) = tools::tool("headers/cuda.h") else { return };
    let mut checked = BTreeSet::new();
    for (symbol, declared) in prototypes(&header) {
        let Some(export) = Export::of_symbol(&symbol) else { continue };
        assert_eq!(export.parameters.len(), export.function.parameters.len(), "{symbol} is new");
        assert!(export.parameters.len() <= declared.len().min(9), "{symbol}");
        for (&parameter, declaration) in export.parameters.iter().zip(&declared) {
            assert!(
                can_mean(declaration, parameter),
                "{symbol}: `{declaration}` is no {parameter:?}"
            );
        }
        let wanted =
            (0..export.parameters.len()).filter_map(|at| signature::peek(export.parameters, at));
        for peek in wanted {
            assert!(peek.argument < 6 && export.recipe().peeks.contains(&peek), "{symbol}");
        }
        checked.insert((export.function.name, split_symbol(&symbol).unwrap().1));
    }
    for function in FUNCTIONS {
        for version in function.versions.clone() {
            assert!(checked.contains(&(function.name, version)), "{} {version}", function.name);
        }
    }
}

#[test]
fn every_offset_and_constant_is_the_headers() {
    let Some(header) = tools::tool("headers/cuda.h") else { return };
    let mut facts = vec![
        format!("CU_MEMORYTYPE_HOST == {MEMORY_TYPE_HOST}"),
        format!("CU_MEMORYTYPE_UNIFIED == {MEMORY_TYPE_UNIFIED}"),
        format!("CU_MEMCPY_OPERAND_TYPE_POINTER == {OPERAND_POINTER}"),
        format!("CU_MEM_LOCATION_TYPE_DEVICE == {LOCATION_DEVICE}"),
        "sizeof(CUuuid) == 16".into(),
    ];
    facts.extend(ERRORS.iter().map(|(number, name)| format!("CUDA_ERROR_{name} == {number}")));
    for (layout, c_type, members) in STRUCTS {
        facts.push(format!("sizeof({c_type}) == {}", layout.size));
        assert_eq!(members.split(' ').count(), layout.fields.len(), "{c_type}");
        let members = members.split(' ').filter(|_| layout.fields.len() > 1);
        for (member, (offset, parameter)) in members.zip(layout.fields) {
            let width = if parameter.is_narrow() { 4 } else { 8 };
            facts.push(format!("offsetof({c_type}, {member}) == {offset}"));
            facts.push(format!("sizeof((({c_type} *)0)->{member}) == {width}"));
            let side = [("src", matches!(parameter, From(_))), ("dst", matches!(parameter, To(_)))];
            assert!(
                side.iter().all(|(start, is_it)| member.starts_with(start) == *is_it),
                "{member}"
            );
        }
    }

    let mut program = format!("#include <stddef.h>\n#include {header:?}\n");
    facts.iter().for_each(|fact| writeln!(program, "_Static_assert({fact}, \"{fact}\");").unwrap());
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    fs::write(&source, program).unwrap();
    output_of(Command::new("cc").arg("-fsyntax-only").arg(source.path()));
}

#[test]
fn the_real_drivers_export_each_function_at_a_place_of_its_own() {
    for (driver, is_newest) in [("cuda-575", false), ("cuda-595", true)] {
        let Some(path) = tools::tool(&format!("{driver}/cuda-compat/libcuda.so.1")) else { return };
        let file = crate::access::open_own(&path).unwrap();
        let symbols =
            Elf::read(&file, |symbol| Export::of_symbol(symbol).is_some()).unwrap().symbols;
        let sites = super::probe_sites(&file).unwrap();
        assert_eq!(sites.len(), symbols.len());
        assert!(sites.values().all(|it| it.parameters.len() == it.function.parameters.len()));
        let lacks = |name| sites.values().all(|export| export.function.name != name);
        let missing =
            Vec::from_iter(FUNCTIONS.iter().map(|it| it.name).filter(|name| lacks(*name)));
        let newer = ["cuMemcpyWithAttributesAsync", "cuMemcpy3DWithAttributesAsync"];
        assert_eq!(missing, newer[..if is_newest { 0 } else { 2 }]);
    }
}

#[test]
fn a_version_newer_than_the_table_is_counted_and_an_obsolete_one_is_not() {
    assert!(Export::of_symbol("cuLaunchKernel_v2_ptsz").unwrap().parameters.is_empty());
    assert!(Export::of_symbol("cuMemAlloc").is_none());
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
    let registered = Registered::read(&module);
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
