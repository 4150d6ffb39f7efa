//! The driver functions that are probed. Tests hold each row against NVIDIA's `cuda.h`.

use std::ops::RangeInclusive;

use gpuprof_common::recipes::{ProbeSpec, recipe_flag};

use super::signature::{
    self, ADDRESSES_FROM, ADDRESSES_TO, ALLOCATION_PROPERTIES, COPY_2D, COPY_3D, COPY_OPERATION,
    LAUNCH_CONFIG,
    Parameter::{self, *},
    SIZES,
    Side::*,
};
use crate::{
    cuda::Waits,
    recording::{Activity, MemoryKind},
};

/// What a function does, in terms of its [`Parameter`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    LaunchKernel,
    LaunchGraph,
    Synchronize,
    Query,
    Copy(Waits),
    /// With the size of an element.
    Set(u64),
    /// Has the driver call the program back when a stream gets that far.
    HostCallback,

    Allocate(MemoryKind),
    Free,
    /// These four keep virtual memory alive, or let it go.
    Map,
    Unmap,
    RetainHandle,
    ReleaseHandle,
    /// Gives an address in device memory that no allocation of this process covers.
    Borrow,

    Start,
    GetUuid,
    CreateContext,
    DestroyContext,
    RetainPrimary,
    ReleasePrimary,
    ResetPrimary,
    /// Gives another handle for the same context.
    AliasContext,
    SetContext,
    PushContext,
    PopContext,

    /// Ties a name to a kernel's handle, whichever of the two was given.
    Name,
    /// The same, for a handle that outlives any context.
    NameInLibrary,
    /// Gives a handle that stands for another: a kernel's function, or a library's module.
    Derive,
    Unload,

    BeginCapture,
    EndCapture,
    /// These two draw other streams into a capture.
    RecordEvent,
    AwaitEvent,
}

impl Role {
    /// `None` for a call that only keeps our books straight, and has no line in the recording.
    pub fn activity(self) -> Option<Activity> {
        use Role::*;
        Some(match self {
            LaunchKernel | LaunchGraph => Activity::Launch,
            Synchronize => Activity::Synchronize,
            Query => Activity::Query,
            Copy(_) => Activity::Copy,
            Set(_) => Activity::Set,
            Allocate(_) => Activity::Allocate,
            Free | Unmap | ReleaseHandle => Activity::Free,
            Start | CreateContext | DestroyContext | RetainPrimary | ReleasePrimary
            | ResetPrimary => Activity::SetUp,
            _ => return None,
        })
    }

    /// Whether its effect outlasts it, so that losing it would make later results wrong.
    pub fn is_bookkeeping(self) -> bool {
        use Role::*;
        let is_work = matches!(self, LaunchKernel | LaunchGraph | Synchronize | Copy(_) | Set(_));
        let is_frequent = matches!(
            self,
            Query | SetContext | PushContext | PopContext | RecordEvent | AwaitEvent | HostCallback
        );
        !is_work && !is_frequent
    }

    /// Whether its time, its status or what it fills in is of any use.
    pub fn needs_return(self) -> bool {
        !matches!(self, Self::HostCallback | Self::PopContext | Self::EndCapture)
    }
}

/// How often jobs call a function, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Frequency {
    /// It is gpuprof's own.
    Never,
    Rare,
    /// Copies and memsets, of whose many forms a job uses few.
    Occasional,
    Frequent,
    /// Launches of kernels.
    Launch,
}

#[derive(Debug)]
pub struct Function {
    /// Without the suffixes of its variants.
    pub name: &'static str,
    /// The `_v2` and the like that have these parameters. A plain name is version 1.
    pub(super) versions: RangeInclusive<u8>,
    pub role: Role,
    /// Up to the last that matters.
    pub(super) parameters: &'static [Parameter],
}

const fn row(
    name: &'static str,
    versions: RangeInclusive<u8>,
    role: Role,
    parameters: &'static [Parameter],
) -> Function {
    Function { name, versions, role, parameters }
}

const V1: RangeInclusive<u8> = 1..=1;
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
pub(super) static FUNCTIONS: &[Function] = &[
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
    row("cuStreamQuery",       V1,   Role::Query,       &[Subject]),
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

    row("cuInit",                    V1,    Role::Start,          &[]),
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

/// One exported symbol.
#[derive(Clone, Copy, Debug)]
pub struct Export {
    pub function: &'static Function,
    /// Empty for a version newer than the table, whose calls are counted and no more.
    pub(super) parameters: &'static [Parameter],
    /// Whether stream 0 means the thread's own.
    pub is_per_thread: bool,
    /// Whether the kernel has to single-step the instruction under its probe.
    pub is_stepped: bool,
}

impl PartialEq for Export {
    fn eq(&self, other: &Self) -> bool {
        let parts = |it: &Self| (&raw const *it.function, it.parameters.len(), it.is_per_thread);
        parts(self) == parts(other)
    }
}

impl Export {
    /// `symbol` is such as `cuMemcpyDtoHAsync_v2_ptsz`.
    pub fn of_symbol(symbol: &str) -> Option<Self> {
        let (name, version, is_per_thread) = split_symbol(symbol)?;
        let mut rows = FUNCTIONS.iter().filter(|function| function.name == name);
        let Some(function) = rows.clone().find(|row| row.versions.contains(&version)) else {
            let function = rows.next_back().filter(|newest| version > *newest.versions.end())?;
            return Some(Self { function, parameters: &[], is_per_thread, is_stepped: false });
        };
        Some(Self { function, parameters: function.parameters, is_per_thread, is_stepped: false })
    }

    /// The position of its size, if that is one argument in a register.
    pub fn sole_size(self) -> Option<u16> {
        let mut sizes = (0..).zip(self.parameters).filter(|(_, it)| matches!(it, Size));
        let (position, _) = sizes.next().filter(|_| sizes.next().is_none())?;
        (position < 6).then_some(position)
    }

    pub fn frequency(self) -> Frequency {
        match self.function.role {
            Role::LaunchKernel => Frequency::Launch,
            role if role.is_bookkeeping() => Frequency::Rare,
            Role::Copy(_) | Role::Set(_) if self.is_per_thread => Frequency::Rare,
            Role::Copy(_) | Role::Set(_) | Role::HostCallback => Frequency::Occasional,
            _ if self.is_per_thread => Frequency::Occasional,
            _ => Frequency::Frequent,
        }
    }

    pub fn recipe(self) -> ProbeSpec {
        let role = self.function.role;
        let kernel = self.parameters.iter().position(|parameter| matches!(parameter, Subject));
        let flags = match role {
            Role::LaunchKernel => recipe_flag::IS_WINDOWED,
            Role::BeginCapture => recipe_flag::BEGINS_CAPTURE | recipe_flag::SKIPS_STACKS,
            _ if role.activity().is_none() => recipe_flag::SKIPS_STACKS,
            _ => 0,
        };
        ProbeSpec {
            peeks: signature::peeks(self.parameters, role.is_bookkeeping()),
            flags,
            kernel: kernel.filter(|_| role == Role::LaunchKernel).map_or(0, |at| at as u32 + 1),
        }
    }
}

/// Its name, its version, and whether it is a form for per-thread default streams.
pub(super) fn split_symbol(symbol: &str) -> Option<(&str, u8, bool)> {
    let plain = symbol.strip_suffix("_ptsz").or_else(|| symbol.strip_suffix("_ptds"));
    let versioned = plain.unwrap_or(symbol);
    let (name, version) = versioned.split_once("_v").unwrap_or((versioned, "1"));
    Some((name, version.parse().ok()?, plain.is_some()))
}
