//! Holds the library against NVIDIA's real headers, and against its own promises.

use std::{collections::BTreeSet, fmt::Write, fs, mem::offset_of, path::Path, process::Command};

use gpuprof_cupti::{LIBRARY, abi::*};
use object::Object;

use crate::tools::{self, CUPTI};

/// A C struct's name without its version, our size for it, and its fields with their places and sizes.
type Layout = (&'static str, usize, Vec<(&'static str, usize, usize)>);

macro_rules! layout {
    ($theirs:literal, $ours:ty, $($name:literal: $field:ident $([$index:literal])?),*) => {{
        // SAFETY: it is all integers and pointers.
        let value: $ours = unsafe { std::mem::zeroed() };
        let fields = vec![$({
            let size = size_of_val(&value.$field $([$index])?);
            ($name, offset_of!($ours, $field) $(+ size * $index)?, size)
        }),*];
        ($theirs, size_of::<$ours>(), fields)
    }};
}

fn layouts() -> [Layout; 7] {
    [
        layout!("Kernel", Kernel, "start": start, "end": end, "deviceId": device, "streamId": stream,
            "gridX": grid[0], "gridY": grid[1], "gridZ": grid[2], "blockX": block[0], "blockY": block[1],
            "blockZ": block[2], "correlationId": correlation, "name": name),
        layout!("Memcpy", Copy, "copyKind": direction, "srcKind": source, "dstKind": destination,
            "bytes": bytes, "start": start, "end": end, "deviceId": device, "streamId": stream,
            "correlationId": correlation),
        layout!("Memset", Copy, "bytes": bytes, "start": start, "end": end, "deviceId": device,
            "streamId": stream, "correlationId": correlation),
        layout!("MemcpyPtoP", Copy, "copyKind": direction, "srcKind": source, "dstKind": destination,
            "bytes": bytes, "start": start, "end": end, "deviceId": device, "streamId": stream),
        layout!("MemcpyPtoP", PeerCopy, "correlationId": correlation),
        layout!("API", Call, "cbid": function, "start": start, "end": end, "threadId": thread,
            "correlationId": correlation),
        layout!("Device", Device, "id": id, "uuid": uuid, "name": name, "isCudaVisible": is_visible,
            "isMigEnabled": is_partitioned, "migUuid": instance_uuid),
    ]
}

const NUMBERS: [(&str, u32); 21] = [
    ("ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED", ERROR_TAKEN),
    ("ACTIVITY_FLAG_FLUSH_FORCED", FLUSH_FORCED),
    ("ACTIVITY_THREAD_ID_TYPE_DEFAULT", DEFAULT_THREAD_IDS),
    ("ACTIVITY_THREAD_ID_TYPE_SYSTEM", SYSTEM_THREAD_IDS),
    ("CB_DOMAIN_DRIVER_API", DRIVER_DOMAIN),
    ("CB_DOMAIN_RUNTIME_API", RUNTIME_DOMAIN),
    ("ACTIVITY_KIND_MEMCPY", kind::COPY),
    ("ACTIVITY_KIND_MEMSET", kind::MEMSET),
    ("ACTIVITY_KIND_DRIVER", kind::DRIVER_CALL),
    ("ACTIVITY_KIND_RUNTIME", kind::RUNTIME_CALL),
    ("ACTIVITY_KIND_DEVICE", kind::DEVICE),
    ("ACTIVITY_KIND_CONCURRENT_KERNEL", kind::KERNEL),
    ("ACTIVITY_KIND_MEMCPY2", kind::PEER_COPY),
    ("ACTIVITY_MEMCPY_KIND_UNKNOWN", direction::UNKNOWN as u32),
    ("ACTIVITY_MEMCPY_KIND_HTOD", direction::HOST_TO_DEVICE as u32),
    ("ACTIVITY_MEMCPY_KIND_DTOH", direction::DEVICE_TO_HOST as u32),
    ("ACTIVITY_MEMCPY_KIND_HTOA", direction::HOST_TO_ARRAY as u32),
    ("ACTIVITY_MEMCPY_KIND_ATOH", direction::ARRAY_TO_HOST as u32),
    ("ACTIVITY_MEMCPY_KIND_HTOH", direction::HOST_TO_HOST as u32),
    ("ACTIVITY_MEMORY_KIND_PAGEABLE", memory::PAGEABLE as u32),
    ("ACTIVITY_MEMORY_KIND_PINNED", memory::PINNED as u32),
];

/// A version of CUPTI fills in the newest struct of each name that it declares.
fn newest(header: &str, name: &str) -> String {
    let start = format!("}} CUpti_Activity{name}");
    let versions = header.lines().filter_map(|line| line.strip_prefix(&start)?.strip_suffix(';'));
    let versions = versions.filter(|version| version.bytes().all(|byte| byte.is_ascii_digit()));
    let version = versions.max_by_key(|version| (version.len(), *version)).unwrap();
    format!("CUpti_Activity{name}{version}")
}

fn check_header(folder: &Path, cuda: &Path) {
    let header = fs::read_to_string(folder.join("cupti_activity.h")).unwrap();
    let mut program = "#include <stddef.h>\n#include <cupti_activity.h>\n".to_owned();
    let mut assert =
        |claim: String| writeln!(program, "_Static_assert({claim}, \"{claim}\");").unwrap();
    NUMBERS.iter().for_each(|(name, value)| assert(format!("CUPTI_{name} == {value}")));
    for (name, size, fields) in layouts() {
        let name = newest(&header, name);
        assert(format!("sizeof({name}) >= {size} && offsetof({name}, kind) == 0"));
        for (field, offset, size) in fields {
            assert(format!("offsetof({name}, {field}) == {offset}"));
            assert(format!("sizeof((({name} *)0)->{field}) == {size}"));
        }
    }
    let work = tempfile::tempdir().unwrap();
    fs::write(work.path().join("check.c"), program).unwrap();
    // The runtime's header, of which these records use nothing.
    fs::write(work.path().join("builtin_types.h"), "").unwrap();
    let mut cc = Command::new("cc");
    cc.current_dir(&work).args(["-fsyntax-only", "check.c", "-I.", "-I"]).arg(folder);
    let output = cc.arg("-I").arg(cuda.parent().unwrap()).output().unwrap();
    assert!(output.status.success(), "{folder:?}: {}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn records_are_laid_out_as_in_the_headers_of_cuda_11_12_and_13() {
    let Some(cuda) = tools::tool("headers/cuda.h") else { return };
    for folder in CUPTI.iter().filter_map(|(folder, _)| tools::tool(folder)) {
        check_header(&folder.join("include"), &cuda);
    }
}

#[test]
fn the_library_cannot_abort_and_needs_no_particular_libc() {
    let library = object::File::parse(LIBRARY).unwrap();
    let names = |is_undefined: bool| {
        use object::ObjectSymbol;
        let symbols =
            library.dynamic_symbols().filter(move |symbol| symbol.is_undefined() == is_undefined);
        BTreeSet::from_iter(symbols.map(|symbol| symbol.name().unwrap()))
    };
    assert_eq!(names(false), BTreeSet::from(["InitializeInjection"]));
    assert!(names(true).contains("dlopen") && !names(true).contains("abort"), "{:?}", names(true));
    assert!(library.section_by_name(".gnu.version_r").is_none());
}
