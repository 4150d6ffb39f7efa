//! CUPTI's numbers and record layouts. A test holds each against the headers of CUDA 11.8, 12 and 13.
//!
//! A record's struct grows with each version, so these are only the first fields of each.

#![expect(missing_docs, reason = "the fields are CUPTI's, and mean what its headers say")]

use core::ffi::c_char;

pub const ERROR_TAKEN: u32 = 39;
pub const FLUSH_FORCED: u32 = 1;
pub const DEFAULT_THREAD_IDS: u32 = 0;
pub const SYSTEM_THREAD_IDS: u32 = 1;
pub const DRIVER_DOMAIN: u32 = 1;
pub const RUNTIME_DOMAIN: u32 = 2;

/// What `cuptiGetVersion` gives.
pub mod version {
    /// That of CUDA 12.9. Earlier ones crash if they ask for a buffer and get none.
    pub const TAKES_NO_BUFFER: u32 = 27;
    /// 13.0.48. It can crash in a flush, and deadlock as kernels' records are turned off.
    pub const UNSAFE: u32 = 130_000;
}

pub mod kind {
    pub const COPY: u32 = 1;
    pub const MEMSET: u32 = 2;
    pub const DRIVER_CALL: u32 = 4;
    pub const RUNTIME_CALL: u32 = 5;
    pub const DEVICE: u32 = 8;
    /// The kind that leaves kernels free to overlap.
    pub const KERNEL: u32 = 10;
    pub const PEER_COPY: u32 = 22;
}

/// The values of [`Copy::direction`]. All others stay among devices.
pub mod direction {
    pub const UNKNOWN: u8 = 0;
    pub const HOST_TO_DEVICE: u8 = 1;
    pub const DEVICE_TO_HOST: u8 = 2;
    pub const HOST_TO_ARRAY: u8 = 3;
    pub const ARRAY_TO_HOST: u8 = 4;
    pub const HOST_TO_HOST: u8 = 9;
}

/// The values of [`Copy::source`] and [`Copy::destination`].
pub mod memory {
    pub const PAGEABLE: u8 = 1;
    pub const PINNED: u8 = 2;
}

#[repr(C)]
pub struct Kernel {
    _unused: [u32; 4],
    pub start: u64,
    pub end: u64,
    _completed: u64,
    pub device: u32,
    _context: u32,
    pub stream: u32,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    _memory: [u32; 4],
    pub correlation: u32,
    _grid_id: u64,
    pub name: *const c_char,
}

/// Also a memset, which has its value in place of the three bytes.
#[repr(C)]
pub struct Copy {
    _kind: u32,
    pub direction: u8,
    pub source: u8,
    pub destination: u8,
    pub bytes: u64,
    pub start: u64,
    pub end: u64,
    pub device: u32,
    _context: u32,
    pub stream: u32,
    pub correlation: u32,
}

/// It starts as a [`Copy`](struct@Copy) does, but for the correlation id.
#[repr(C)]
pub struct PeerCopy {
    _like_copy: [u32; 15],
    pub correlation: u32,
}

#[repr(C)]
pub struct Call {
    _kind: u32,
    pub function: u32,
    pub start: u64,
    pub end: u64,
    _process: u32,
    pub thread: u32,
    pub correlation: u32,
}

#[repr(C)]
pub struct Device {
    _unused: [u32; 28],
    pub id: u32,
    _has_ecc: u32,
    pub uuid: [u8; 16],
    pub name: *const c_char,
    pub is_visible: u8,
    pub is_partitioned: u8,
    _instance_ids: [u8; 14],
    pub instance_uuid: [u8; 16],
}
