//! Classifies traced CUDA calls, and describes their GPU work.

use super::{
    events::{GpuEvent, Size},
    names::Names,
};
use crate::{
    probes::{LIBCUDA, Role},
    recording::{Detail, Dimensions, Direction, HostMemory},
};

/// How the names of the runtime's functions begin, and the driver's function that each acts like.
const RUNTIME: [(&str, &str); 17] = [
    ("cudaLaunchKernel", "cuLaunchKernel"),
    ("cudaLaunchCooperativeKernel", "cuLaunchKernel"),
    ("cudaGraphLaunch", "cuGraphLaunch"),
    ("cudaDeviceSynchronize", "cuCtxSynchronize"),
    ("cudaThreadSynchronize", "cuCtxSynchronize"),
    ("cudaStreamSynchronize", "cuStreamSynchronize"),
    ("cudaEventSynchronize", "cuEventSynchronize"),
    ("cudaStreamQuery", "cuStreamQuery"),
    ("cudaEventQuery", "cuEventQuery"),
    ("cudaMemcpy", "cuMemcpy"),
    ("cudaMemset", "cuMemsetD8Async"),
    ("cudaMalloc", "cuMemAlloc_v2"),
    ("cudaHostAlloc", "cuMemHostAlloc"),
    ("cudaHostRegister", "cuMemHostRegister"),
    ("cudaFree", "cuMemFree_v2"),
    ("cudaStreamBeginCapture", "cuStreamBeginCapture"),
    ("cudaStreamEndCapture", "cuStreamEndCapture"),
];

/// The role that a function's name tells.
pub fn role_by_name(function: &str) -> Option<Role> {
    let symbol = match RUNTIME.iter().find(|(start, _)| function.starts_with(start)) {
        Some((_, "cuMemcpy")) if function.ends_with("Async") => "cuMemcpyAsync",
        Some((_, like)) => like,
        None => function,
    };
    let export = LIBCUDA.export(symbol).or_else(|| LIBCUDA.export(&format!("{symbol}_v2")));
    Some(export?.function.role)
}

/// The role of a call that queued this, for calls whose names are not known.
pub fn role_by_work(work: &GpuEvent) -> Option<Role> {
    role_by_name(match work.size {
        Size::Kernel { .. } => "cuLaunchKernel",
        Size::Copy(_) => "cuMemcpyAsync",
        Size::Set(_) => "cuMemsetD8Async",
    })
}

pub fn detail(work: &GpuEvent, names: &Names) -> Detail {
    let known = |[x, y, z]: [u32; 3]| (x > 0).then_some(Dimensions { x, y, z });
    match work.size {
        Size::Kernel { grid, block } => {
            Detail { grid: known(grid), block: known(block.map(u32::from)), ..Detail::default() }
        }
        Size::Copy(bytes) => Detail { bytes, ..copy_detail(&names[work.name].file) },
        Size::Set(bytes) => Detail { bytes, ..Detail::default() },
    }
}

/// From a name such as `Memcpy HtoD (Pageable -> Device)`. `A` is an array and `P` a peer, both on a GPU.
fn copy_detail(name: &str) -> Detail {
    let direction = match name.split(' ').nth(1).map(str::as_bytes) {
        Some(b"HtoH") => Direction::HostToHost,
        Some([b'H', b't', b'o', _]) => Direction::HostToDevice,
        Some([_, b't', b'o', b'H']) => Direction::DeviceToHost,
        Some([_, b't', b'o', _]) => Direction::DeviceToDevice,
        _ => Direction::Unknown,
    };
    let host = match (name.contains("Pageable"), name.contains("Pinned")) {
        (true, _) => HostMemory::Pageable,
        (_, true) => HostMemory::Pinned,
        _ => HostMemory::Unknown,
    };
    Detail { direction: direction.into(), host: host.into(), ..Detail::default() }
}
