//! The driver functions that are probed.

use crate::recording::{Activity, MILLISECOND};

/// When the time inside a call counts as waiting for the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waits {
    Always,
    /// Only if it takes this many nanoseconds, far more than it needs to queue its work.
    Beyond(u64),
}

#[derive(Debug)]
pub struct Function {
    /// Without the suffixes of its variants.
    pub name: &'static str,
    pub activity: Activity,
    pub waits: Waits,
}

/// Queueing takes 3 to 16 µs. A launch blocks on a full queue, an Async copy on pageable memory.
const QUEUEING: Waits = Waits::Beyond(50_000);
/// A graph of hundreds of nodes takes longer to submit.
const GRAPH_QUEUEING: Waits = Waits::Beyond(2 * MILLISECOND);

const fn launch(name: &'static str, waits: Waits) -> Function {
    Function { name, activity: Activity::Launch, waits }
}

const fn synchronize(name: &'static str) -> Function {
    Function { name, activity: Activity::Synchronize, waits: Waits::Always }
}

const fn copy(name: &'static str, waits: Waits) -> Function {
    Function { name, activity: Activity::Copy, waits }
}

static FUNCTIONS: &[Function] = &[
    launch("cuLaunchKernel", QUEUEING),
    launch("cuLaunchKernelEx", QUEUEING),
    launch("cuLaunchCooperativeKernel", QUEUEING),
    launch("cuGraphLaunch", GRAPH_QUEUEING),
    synchronize("cuCtxSynchronize"),
    synchronize("cuStreamSynchronize"),
    synchronize("cuEventSynchronize"),
    copy("cuMemcpy", Waits::Always),
    copy("cuMemcpyHtoD", Waits::Always),
    copy("cuMemcpyDtoH", Waits::Always),
    copy("cuMemcpy2D", Waits::Always),
    copy("cuMemcpy2DUnaligned", Waits::Always),
    copy("cuMemcpy3D", Waits::Always),
    // Between devices, even the plain forms return before the copy is done.
    copy("cuMemcpyDtoD", QUEUEING),
    copy("cuMemcpyPeer", QUEUEING),
    copy("cuMemcpy3DPeer", QUEUEING),
    copy("cuMemcpyAsync", QUEUEING),
    copy("cuMemcpyHtoDAsync", QUEUEING),
    copy("cuMemcpyDtoHAsync", QUEUEING),
    copy("cuMemcpyDtoDAsync", QUEUEING),
    copy("cuMemcpyPeerAsync", QUEUEING),
    copy("cuMemcpy2DAsync", QUEUEING),
    copy("cuMemcpy3DAsync", QUEUEING),
    copy("cuMemcpy3DPeerAsync", QUEUEING),
    copy("cuMemcpyBatchAsync", QUEUEING),
    copy("cuMemcpy3DBatchAsync", QUEUEING),
    copy("cuMemcpyWithAttributesAsync", QUEUEING),
    copy("cuMemcpy3DWithAttributesAsync", QUEUEING),
];

impl Function {
    /// The row for an exported symbol, such as `cuMemcpyDtoHAsync_v2_ptsz`.
    pub fn of_symbol(symbol: &str) -> Option<&'static Self> {
        let name = symbol.split('_').next()?;
        FUNCTIONS.iter().find(|function| function.name == name)
    }
}
