//! Frameworks' native code: symbols, kernel names and thread pools.

use crate::{
    recording::{Frame, FrameKind, Stack},
    text::file_name,
};

const C_LIBRARIES: [&str; 3] = ["libc.", "libc-", "libpthread"];
/// The threads of these libraries spin for a while before they sleep.
const SPINNING_POOLS: [&str; 3] = ["libgomp", "libiomp", "libomp"];
const SPINNING_FUNCTIONS: [&str; 1] = ["blas_thread_server"];
/// Prefixes of the mangled names of PyTorch's functions that always throw.
const ALWAYS_THROWING: [&str; 3] = [
    "_ZN3c106detail14torchCheckFail",
    "_ZN3c106detail23torchInternalAssertFail",
    "_ZN6caffe28TypeMeta26error_unsupported_typemeta",
];
/// Parts of names that occur in thousands of PyTorch's kernels, and so tell none apart.
pub const KERNEL_BOILERPLATE: [&str; 5] =
    ["OffsetCalculator", "TensorIterator", "gpu_kernel_impl", "LoadWith", "StoreWith"];

/// Whether a call of the function with this mangled name never returns.
pub fn always_throws(symbol: &str) -> bool {
    ALWAYS_THROWING.iter().any(|prefix| symbol.starts_with(prefix))
}

/// Whether PyTorch's allocator made this call of the driver. `stack` must have its native frames.
pub fn is_for_torch_allocator(stack: &Stack) -> bool {
    let mut native = stack.frames().take_while(|frame| frame.kind != FrameKind::Python);
    native.any(|frame| is_from(frame, &["libc10_cuda.so"]))
}

pub(super) fn is_c_library(frame: &Frame) -> bool {
    is_from(frame, &C_LIBRARIES)
}

/// Whether a pool's thread is in the pool's own code, where it looks for work.
pub(super) fn is_spinning(stack: &Stack) -> bool {
    let mut native = stack.frames().filter(|frame| frame.kind == FrameKind::Native);
    native.find(|frame| !is_c_library(frame)).is_some_and(|frame| {
        is_from(frame, &SPINNING_POOLS) || SPINNING_FUNCTIONS.contains(&&*frame.name)
    })
}

fn is_from(frame: &Frame, libraries: &[&str]) -> bool {
    libraries.iter().any(|library| file_name(&frame.file).starts_with(library))
}
