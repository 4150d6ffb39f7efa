//! The CUDA driver. Tests hold each row against NVIDIA's `cuda.h`.

#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use super::{
    function::{Function, V1, row},
    library::{Library, SymbolParts},
    parameters::{
        Layout,
        Parameter::{self, *},
        Side::*,
    },
    role::Role,
    waits::Waits,
};
use crate::recording::MemoryKind;

pub static LIBCUDA: Library = Library {
    name: "libcuda",
    api: "CUDA",
    file_prefix: "libcuda.so",
    soname: Some("libcuda.so.1"),
    split_symbol: Some(split_symbol),
    local_symbols: &[],
    functions: FUNCTIONS,
};

/// Splits a symbol such as `cuMemcpyDtoHAsync_v2_ptsz`.
fn split_symbol(symbol: &str) -> Option<SymbolParts<'_>> {
    let plain = symbol.strip_suffix("_ptsz").or_else(|| symbol.strip_suffix("_ptds"));
    let versioned = plain.unwrap_or(symbol);
    let (name, version) = versioned.split_once("_v").unwrap_or((versioned, "1"));
    Some(SymbolParts { name, version: version.parse().ok()?, is_per_thread: plain.is_some() })
}

/// The plain forms of these are from the days of 32-bit addresses.
const V2: RangeInclusive<u8> = 2..=2;
const BOTH: RangeInclusive<u8> = 1..=2;

const LAUNCH: &[Parameter] =
    &[Subject, Grid(0), Grid(1), Grid(2), Block(0), Block(1), Block(2), Skip, Stream];
const BLOCKING_COPY: Role = Role::Copy(Waits::Always);
/// Between devices, even the plain forms return before the copy is done.
const QUEUED_COPY: Role = Role::Copy(Waits::QUEUEING);

const fn allocate(kind: MemoryKind) -> Role {
    Role::Allocate(kind)
}

#[rustfmt::skip]
static FUNCTIONS: &[Function] = &[
    row("cuLaunchKernel",            V1,   Role::LaunchKernel, LAUNCH),
    row("cuLaunchCooperativeKernel", V1,   Role::LaunchKernel, LAUNCH),
    row("cuLaunchKernelEx",          V1,   Role::LaunchKernel, &[Struct(&LAUNCH_CONFIG), Subject]),
    row("cuGraphLaunch",             V1,   Role::LaunchGraph,  &[Subject, Stream]),
    row("cuLaunchHostFunc",          BOTH, Role::HostCallback, &[]),
    row("cuStreamAddCallback",       V1,   Role::HostCallback, &[]),

    row("cuStreamBeginCapture",        BOTH, Role::BeginCapture, &[Stream]),
    row("cuStreamBeginCaptureToGraph", V1,   Role::BeginCapture, &[Stream]),
    row("cuStreamEndCapture",          V1,   Role::EndCapture,   &[Stream]),
    row("cuEventRecord",               V1,   Role::RecordEvent,  &[Subject, Stream]),
    row("cuEventRecordWithFlags",      V1,   Role::RecordEvent,  &[Subject, Stream]),
    row("cuStreamWaitEvent",           V1,   Role::AwaitEvent,   &[Stream, Subject]),

    row("cuCtxSynchronize",    BOTH, Role::Synchronize, &[]),
    row("cuStreamSynchronize", V1,   Role::Synchronize, &[Stream]),
    row("cuEventSynchronize",  V1,   Role::Synchronize, &[Subject]),
    row("cuStreamQuery",       V1,   Role::Query,       &[QueriedStream]),
    row("cuEventQuery",        V1,   Role::Query,       &[Subject]),

    row("cuMemcpy",            V1, BLOCKING_COPY, &[To(Any), From(Any), Size]),
    row("cuMemcpyHtoD",        V2, BLOCKING_COPY, &[To(Device), From(Host), Size]),
    row("cuMemcpyDtoH",        V2, BLOCKING_COPY, &[To(Host), From(Device), Size]),
    row("cuMemcpyHtoA",        V2, BLOCKING_COPY, &[To(Device), Skip, From(Host), Size]),
    row("cuMemcpyAtoH",        V2, BLOCKING_COPY, &[To(Host), From(Device), Skip, Size]),
    row("cuMemcpy2D",          V2, BLOCKING_COPY, &[Struct(&COPY_2D)]),
    row("cuMemcpy2DUnaligned", V2, BLOCKING_COPY, &[Struct(&COPY_2D)]),
    row("cuMemcpy3D",          V2, BLOCKING_COPY, &[Struct(&COPY_3D)]),
    row("cuMemcpyDtoD",        V2, QUEUED_COPY,   &[To(Device), From(Device), Size]),
    row("cuMemcpyDtoA",        V2, QUEUED_COPY,   &[To(Device), Skip, From(Device), Size]),
    row("cuMemcpyAtoD",        V2, QUEUED_COPY,   &[To(Device), From(Device), Skip, Size]),
    row("cuMemcpyAtoA",        V2, QUEUED_COPY,   &[To(Device), Skip, From(Device), Skip, Size]),
    row("cuMemcpyPeer",        V1, QUEUED_COPY,   &[To(Device), Skip, From(Device), Skip, Size]),
    row("cuMemcpy3DPeer",      V1, QUEUED_COPY,   &[Struct(&COPY_3D)]),
    row("cuMemcpyAsync",       V1, QUEUED_COPY,   &[To(Any), From(Any), Size, Stream]),
    row("cuMemcpyHtoDAsync",   V2, QUEUED_COPY,   &[To(Device), From(Host), Size, Stream]),
    row("cuMemcpyDtoHAsync",   V2, QUEUED_COPY,   &[To(Host), From(Device), Size, Stream]),
    row("cuMemcpyDtoDAsync",   V2, QUEUED_COPY,   &[To(Device), From(Device), Size, Stream]),
    row("cuMemcpyHtoAAsync",   V2, QUEUED_COPY,   &[To(Device), Skip, From(Host), Size, Stream]),
    row("cuMemcpyAtoHAsync",   V2, QUEUED_COPY,   &[To(Host), From(Device), Skip, Size, Stream]),
    row("cuMemcpyPeerAsync",   V1, QUEUED_COPY,   &[To(Device), Skip, From(Device), Skip, Size, Stream]),
    row("cuMemcpy2DAsync",     V2, QUEUED_COPY,   &[Struct(&COPY_2D), Stream]),
    row("cuMemcpy3DAsync",     V2, QUEUED_COPY,   &[Struct(&COPY_3D), Stream]),
    row("cuMemcpy3DPeerAsync", V1, QUEUED_COPY,   &[Struct(&COPY_3D), Stream]),
    // Batches cannot be captured, and their streams are not read.
    row("cuMemcpyBatchAsync",            BOTH, QUEUED_COPY, &[Array(&ADDRESSES_TO), Array(&ADDRESSES_FROM), Array(&SIZES), Count]),
    row("cuMemcpy3DBatchAsync",          BOTH, QUEUED_COPY, &[Count, Array(&COPY_OPERATION)]),
    row("cuMemcpyWithAttributesAsync",   V1,   QUEUED_COPY, &[To(Any), From(Any), Size, Skip, Stream]),
    row("cuMemcpy3DWithAttributesAsync", V1,   QUEUED_COPY, &[Struct(&COPY_OPERATION), Skip, Stream]),

    row("cuMemsetD8",         V2, Role::Set(1), &[Skip, Skip, Size]),
    row("cuMemsetD16",        V2, Role::Set(2), &[Skip, Skip, Size]),
    row("cuMemsetD32",        V2, Role::Set(4), &[Skip, Skip, Size]),
    row("cuMemsetD2D8",       V2, Role::Set(1), &[Skip, Skip, Skip, Size, Size]),
    row("cuMemsetD2D16",      V2, Role::Set(2), &[Skip, Skip, Skip, Size, Size]),
    row("cuMemsetD2D32",      V2, Role::Set(4), &[Skip, Skip, Skip, Size, Size]),
    row("cuMemsetD8Async",    V1, Role::Set(1), &[Skip, Skip, Size, Stream]),
    row("cuMemsetD16Async",   V1, Role::Set(2), &[Skip, Skip, Size, Stream]),
    row("cuMemsetD32Async",   V1, Role::Set(4), &[Skip, Skip, Size, Stream]),
    row("cuMemsetD2D8Async",  V1, Role::Set(1), &[Skip, Skip, Skip, Size, Size, Stream]),
    row("cuMemsetD2D16Async", V1, Role::Set(2), &[Skip, Skip, Skip, Size, Size, Stream]),
    row("cuMemsetD2D32Async", V1, Role::Set(4), &[Skip, Skip, Skip, Size, Size, Stream]),

    row("cuMemAlloc",                  V2, allocate(MemoryKind::Plain),   &[Output, Size]),
    row("cuMemAllocPitch",             V2, allocate(MemoryKind::Pitched), &[Output, PitchOutput, Width, Size]),
    row("cuMemAllocManaged",           V1, allocate(MemoryKind::Managed), &[Output, Size]),
    row("cuMemAllocAsync",             V1, allocate(MemoryKind::Pooled),  &[Output, Size, Stream]),
    row("cuMemAllocFromPoolAsync",     V1, allocate(MemoryKind::Pooled),  &[Output, Size, Skip, Stream]),
    row("cuMemCreate",                 V1, allocate(MemoryKind::Virtual), &[Output, Size, Struct(&ALLOCATION_PROPERTIES)]),
    row("cuMemAllocHost",              V2, allocate(MemoryKind::Pinned),  &[Output, Size]),
    row("cuMemHostAlloc",              V1, allocate(MemoryKind::Pinned),  &[Output, Size]),
    row("cuMemHostRegister",         BOTH, allocate(MemoryKind::Pinned),  &[Subject, Size]),
    row("cuMemFree",                   V2, Role::Free,          &[Subject]),
    row("cuMemFreeAsync",              V1, Role::Free,          &[Subject, Stream]),
    row("cuMemFreeHost",               V1, Role::Free,          &[Subject]),
    row("cuMemHostUnregister",         V1, Role::Free,          &[Subject]),
    row("cuMemMap",                    V1, Role::Map,           &[Subject, Size, Skip, Owner]),
    row("cuMemUnmap",                  V1, Role::Unmap,         &[Subject, Size]),
    row("cuMemRetainAllocationHandle", V1, Role::RetainHandle,  &[Output, Subject]),
    row("cuMemRelease",                V1, Role::ReleaseHandle, &[Subject]),

    row("cuIpcOpenMemHandle",                 BOTH, Role::Borrow, &[]),
    row("cuMemPoolImportPointer",             V1,   Role::Borrow, &[]),
    row("cuModuleGetGlobal",                  V2,   Role::Borrow, &[]),
    row("cuLibraryGetGlobal",                 V1,   Role::Borrow, &[]),
    row("cuLibraryGetManaged",                V1,   Role::Borrow, &[]),
    row("cuExternalMemoryGetMappedBuffer",    V1,   Role::Borrow, &[]),
    row("cuGraphicsResourceGetMappedPointer", V2,   Role::Borrow, &[]),
    row("cuGraphAddMemAllocNode",             V1,   Role::Borrow, &[]),

    row("cuInit",                    V1,    Role::Other,          &[]),
    row("cuDeviceGetUuid",           BOTH,  Role::GetUuid,        &[UuidOutput, Ordinal]),
    row("cuCtxCreate",               BOTH,  Role::CreateContext,  &[Output, Skip, Ordinal]),
    row("cuCtxCreate",               3..=3, Role::CreateContext,  &[Output, Skip, Skip, Skip, Ordinal]),
    row("cuCtxCreate",               4..=4, Role::CreateContext,  &[Output, Skip, Skip, Ordinal]),
    row("cuCtxDestroy",              BOTH,  Role::DestroyContext, &[Subject]),
    row("cuDevicePrimaryCtxRetain",  V1,    Role::RetainPrimary,  &[Output, Ordinal]),
    row("cuDevicePrimaryCtxRelease", BOTH,  Role::ReleasePrimary, &[Ordinal]),
    row("cuDevicePrimaryCtxReset",   BOTH,  Role::ResetPrimary,   &[Ordinal]),
    // A green context is a share of the primary one.
    row("cuGreenCtxCreate",          V1,    Role::RetainPrimary,  &[Output, Skip, Ordinal]),
    row("cuCtxFromGreenCtx",         V1,    Role::AliasContext,   &[Output, Subject]),
    row("cuCtxSetCurrent",           V1,    Role::SetContext,     &[Subject]),
    row("cuCtxPushCurrent",          BOTH,  Role::PushContext,    &[Subject]),
    row("cuCtxPopCurrent",           BOTH,  Role::PopContext,     &[]),

    row("cuModuleGetFunction", V1, Role::Name,          &[Output, Owner, Text]),
    row("cuLibraryGetKernel",  V1, Role::NameInLibrary, &[Output, Owner, Text]),
    row("cuFuncGetName",       V1, Role::Name,          &[TextOutput, Subject]),
    row("cuKernelGetName",     V1, Role::Name,          &[TextOutput, Subject]),
    row("cuKernelGetFunction", V1, Role::Derive,        &[Output, Owner]),
    row("cuLibraryGetModule",  V1, Role::Derive,        &[Output, Owner]),
    row("cuModuleUnload",      V1, Role::Unload,        &[Subject]),
    row("cuLibraryUnload",     V1, Role::Unload,        &[Subject]),
];

static LAUNCH_CONFIG: Layout = Layout {
    size: 56,
    fields: &[
        (0, Grid(0)),
        (4, Grid(1)),
        (8, Grid(2)),
        (12, Block(0)),
        (16, Block(1)),
        (20, Block(2)),
        (32, Stream),
    ],
};

#[rustfmt::skip]
static COPY_2D: Layout = Layout {
    size: 128,
    fields: &[
        (16, From(Type)), (24, From(Host)), (32, From(Any)),
        (72, To(Type)), (80, To(Host)), (88, To(Any)),
        (112, Size), (120, Size),
    ],
};

/// The form for peers has its fields in the same places.
#[rustfmt::skip]
static COPY_3D: Layout = Layout {
    size: 200,
    fields: &[
        (32, From(Type)), (40, From(Host)), (48, From(Any)),
        (120, To(Type)), (128, To(Host)), (136, To(Any)),
        (176, Size), (184, Size), (192, Size),
    ],
};

#[rustfmt::skip]
static COPY_OPERATION: Layout = Layout {
    size: 112,
    fields: &[
        (0, From(OperandType)), (8, From(Any)),
        (40, To(OperandType)), (48, To(Any)),
        (80, Size), (88, Size), (96, Size),
    ],
};

static ALLOCATION_PROPERTIES: Layout = Layout { size: 32, fields: &[(8, Location), (12, Ordinal)] };
static ADDRESSES_TO: Layout = Layout { size: 8, fields: &[(0, To(Any))] };
static ADDRESSES_FROM: Layout = Layout { size: 8, fields: &[(0, From(Any))] };
static SIZES: Layout = Layout { size: 8, fields: &[(0, Size)] };
