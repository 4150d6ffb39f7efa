//! Where JAX waits for a device.
//!
//! It never synchronises. It queues a host callback behind the work, and sleeps on a future that the
//! callback fulfils. The names are those of jaxlib 0.4.35 and 0.12.
//!
//! Such a sleep is a wait for the GPU only if the process has queued a host callback, or had XLA's
//! CUDA plugin before the attach. If it computes on both backends, `block_until_ready()` counts on
//! either. The tests use a stand-in with these symbols; the CUDA plugin has not been run.

use crate::{
    recording::{Frame, FrameKind, Stack},
    text::file_name,
};

/// Older versions have everything in `xla`.
const NAMESPACES: [&str; 2] = ["jax::", "xla::"];
/// The general `tsl::BlockUntilReady` is not among them, since compiling waits there too.
const AWAITS: [&str; 9] = [
    // `block_until_ready()` and `effects_barrier()`.
    "AwaitBuffersReady",
    "PyArray::BlockUntil",
    "PyArray::BatchedBlockUntilReady",
    "PyToken::Await",
    "PyShardedToken::Await",
    // `np.asarray(x)`, `float(x)`, `device_get(x)` and the like.
    "PyArray::ToNumpyArray",
    "PyArray::SingleDeviceArrayToNumpyArray",
    "PyHostValue::AsNumPyArray",
    // A call of a compiled function, while too many are in flight.
    "Semaphore::Acquire",
];
/// A wait with one of these on its stack is for the CPU backend.
const ON_CPU: [&str; 3] = ["Cpu", "TfrtCpu", "cpu::"];

/// Whether a thread that sleeps here waits for a device to finish a computation.
pub fn awaits_result(stack: &Stack) -> bool {
    let has = |starts: &[&str]| {
        let native = stack.frames().take_while(|frame| frame.kind != FrameKind::Python);
        native.filter_map(own_name).any(|name| starts.iter().any(|start| name.starts_with(start)))
    };
    has(&AWAITS) && !has(&ON_CPU)
}

pub fn is_cuda_plugin(path: &str) -> bool {
    file_name(path) == "xla_cuda_plugin.so"
}

fn own_name(frame: &Frame) -> Option<&str> {
    NAMESPACES.iter().find_map(|namespace| frame.name.strip_prefix(namespace))
}
