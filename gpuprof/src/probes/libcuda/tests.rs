//! Holds the table against NVIDIA's real header and drivers.

use std::{collections::BTreeSet, process::Command};

use super::*;
use crate::{
    native::Elf,
    probes::{
        arguments::{LOCATION_DEVICE, MEMORY_TYPE_HOST, MEMORY_TYPE_UNIFIED, OPERAND_POINTER},
        cc::{self, output_of},
        function::Scope,
        parameters::capture_at,
    },
    tools,
};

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
            prototypes
                .push((name.trim().into(), parameters.map(|text| text.trim().into()).collect()));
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
                Host => is(&["void*"], &[]),
                Device => is(&["CUdeviceptr", "CUarray"], &[]) && name.len() > 3,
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
        Stream | QueriedStream => is(&["CUstream"], &[]),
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
        Location | Label | CppLabel | Allocated | Reserved | TorchDevice => false,
    }
}

const COPY_2D_MEMBERS: &str =
    "srcMemoryType srcHost srcDevice dstMemoryType dstHost dstDevice WidthInBytes Height";
const COPY_3D_MEMBERS: &str =
    "srcMemoryType srcHost srcDevice dstMemoryType dstHost dstDevice WidthInBytes Height Depth";

/// Each layout's type and members. For an array of plain values, its parameter's name instead.
static STRUCTS: &[(&Layout, &str, &str)] = &[
    (
        &LAUNCH_CONFIG,
        "CUlaunchConfig",
        "gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ hStream",
    ),
    (&COPY_2D, "CUDA_MEMCPY2D", COPY_2D_MEMBERS),
    (&COPY_3D, "CUDA_MEMCPY3D", COPY_3D_MEMBERS),
    (&COPY_3D, "CUDA_MEMCPY3D_PEER", COPY_3D_MEMBERS),
    (
        &COPY_OPERATION,
        "CUDA_MEMCPY3D_BATCH_OP",
        "src.type src.op.ptr.ptr dst.type dst.op.ptr.ptr extent.width extent.height extent.depth",
    ),
    (&ALLOCATION_PROPERTIES, "CUmemAllocationProp", "location.type location.id"),
    (&ADDRESSES_TO, "CUdeviceptr", "dsts"),
    (&ADDRESSES_FROM, "CUdeviceptr", "srcs"),
    (&SIZES, "size_t", "sizes"),
];

#[test]
fn every_parameter_is_where_the_header_has_it() {
    let Some(header) = tools::tool("headers/cuda.h") else { return };
    let mut checked = BTreeSet::new();
    for (symbol, declared) in prototypes(&header) {
        let Some(export) = LIBCUDA.export(&symbol) else { continue };
        assert_eq!(export.parameters.len(), export.function.parameters.len(), "{symbol} is new");
        assert!(export.parameters.len() <= declared.len().min(9), "{symbol}");
        for (&parameter, declaration) in export.parameters.iter().zip(&declared) {
            assert!(
                can_mean(declaration, parameter),
                "{symbol}: `{declaration}` is no {parameter:?}"
            );
        }
        let captures =
            (0..export.parameters.len()).filter_map(|at| capture_at(export.parameters, at));
        for wanted in captures {
            assert!(wanted.argument < 6 && export.spec().captures.contains(&wanted), "{symbol}");
        }
        checked.insert((export.function.name, split_symbol(&symbol).unwrap().version));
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
    cc::assert_all(&header, facts);
}

#[test]
fn the_real_drivers_export_each_function_at_its_own_offset() {
    for (driver, is_newest) in [("cuda-575", false), ("cuda-595", true)] {
        let Some(path) = tools::tool(&format!("{driver}/cuda-compat/libcuda.so.1")) else { return };
        let file = crate::access::open_own(&path).unwrap();
        let symbols = Elf::read(&file, |symbol| LIBCUDA.export(symbol).is_some()).unwrap().symbols;
        let sites = LIBCUDA.probe_sites(&file).unwrap();
        assert_eq!(sites.len(), symbols.len());
        assert!(
            sites
                .values()
                .all(|export| export.parameters.len() == export.function.parameters.len())
        );
        let lacks = |name| sites.values().all(|export| export.function.name != name);
        let missing = Vec::from_iter(
            FUNCTIONS.iter().map(|function| function.name).filter(|name| lacks(*name)),
        );
        let newer = ["cuMemcpyWithAttributesAsync", "cuMemcpy3DWithAttributesAsync"];
        assert_eq!(missing, newer[..if is_newest { 0 } else { 2 }]);
    }
}

#[test]
fn a_version_newer_than_the_table_is_counted_and_an_obsolete_one_is_not() {
    assert!(LIBCUDA.export("cuLaunchKernel_v2_ptsz").unwrap().parameters.is_empty());
    assert!(LIBCUDA.export("cuMemAlloc").is_none());
}

#[test]
fn the_parameters_say_what_is_waited_for() {
    let scope = |symbol| LIBCUDA.export(symbol).unwrap().function.scope();
    assert_eq!(scope("cuCtxSynchronize_v2"), Some(Scope::Context));
    assert_eq!(scope("cuStreamSynchronize"), Some(Scope::Stream));
    assert_eq!(scope("cuStreamQuery_ptsz"), Some(Scope::Stream));
    assert_eq!(scope("cuEventSynchronize"), Some(Scope::Event));
    assert_eq!(scope("cuEventQuery"), Some(Scope::Event));
    assert_eq!(scope("cuEventRecord"), None);
}
