//! PyTorch's libraries. It calls these functions whether or not a profiler is running.

#[cfg(test)]
mod tests;

use super::{
    function::{Function, V1, row},
    library::{Library, SymbolParts},
    parameters::Parameter::{self, *},
    role::{
        Hook::{self, *},
        RangeKind::*,
        Role,
    },
};
use crate::native::code::IS_ARM64;

const fn hook(name: &'static str, hook: Hook, parameters: &'static [Parameter]) -> Function {
    row(name, V1, Role::Hook(hook), parameters)
}

#[rustfmt::skip]
pub static LIBC10: Library = Library {
    name: "libc10",
    api: "tensors",
    file_prefix: "libc10.so",
    soname: None,
    split_symbol: None,
    local_symbols: &[],
    functions: &[
        hook("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", Tensor, &[Subject, Size, Allocated, Reserved, TorchDevice]),
        hook("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE", OutOfMemory, &[Size, Allocated, Reserved, TorchDevice]),
    ],
};

// These are how the symbols start. Their parameters' types differ between versions and C++ ABIs.
const ENTER: &str = "_ZN5torch8autograd8profiler25record_function_enter_newE";
const EXIT: &str = "_ZN5torch8autograd8profilerL24record_function_exit_newE";
/// In PyTorch 2.0 it is not `static`.
const OLD_EXIT: &str = "_ZN5torch8autograd8profiler24record_function_exit_newE";
const BACKWARD: &str = "_ZN5torch8autograd6Engine7executeE";

/// On x86-64, the address for the result comes first.
const NAME: &[Parameter] = if IS_ARM64 { &[CppLabel] } else { &[Skip, CppLabel] };

pub static LIBTORCH_CPU: Library = Library {
    name: "libtorch_cpu",
    api: "steps and `record_function` ranges",
    file_prefix: "libtorch_cpu.so",
    soname: None,
    split_symbol: Some(without_parameters),
    local_symbols: &[EXIT, OLD_EXIT],
    functions: &[
        hook(ENTER, OpenRange(RecordFunction), NAME),
        hook(EXIT, CloseRange(RecordFunction), &[]),
        hook(OLD_EXIT, CloseRange(RecordFunction), &[]),
        hook(BACKWARD, Backward, &[]),
    ],
};

/// A dot marks a part of a function, as in `.cold`, or the code that an optimiser has replaced.
fn without_parameters(symbol: &str) -> Option<SymbolParts<'_>> {
    let name =
        [ENTER, EXIT, OLD_EXIT, BACKWARD].into_iter().find(|name| symbol.starts_with(name))?;
    (!symbol.contains('.')).then_some(SymbolParts { name, version: 1, is_per_thread: false })
}

const NVTX: &[Function] = &[
    hook("nvtxRangePushA", OpenRange(Nvtx), &[Label]),
    hook("nvtxRangePop", CloseRange(Nvtx), &[]),
];

/// Recent versions have a copy of NVTX's functions in here.
pub static LIBTORCH_PYTHON: Library = Library {
    name: "libtorch_python",
    file_prefix: "libtorch_python.so",
    local_symbols: &["nvtxRangeP"],
    ..LIBNVTOOLSEXT
};

/// Older ones call this library.
pub static LIBNVTOOLSEXT: Library = Library {
    name: "libnvToolsExt",
    api: "NVTX ranges",
    file_prefix: "libnvToolsExt",
    soname: None,
    split_symbol: None,
    local_symbols: &[],
    functions: NVTX,
};
