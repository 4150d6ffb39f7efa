//! Names a kernel by the code that launched it, for when its look-up was not seen.
//!
//! For each kernel, nvcc makes a host function of the same name, which hands its own address to the
//! runtime. Other functions call the runtime too, and their names would be wrong ones.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{is_driver, kernel_frame};
use crate::{
    native::{FileId, Module, NativeFrame},
    recording::{Frame, FrameKind},
    text,
};

/// The half of a stub that the compiler may keep apart. The kernel's symbol follows.
const MARK: &str = "__device_stub_";
/// What a stub gets its `<<<grid, block>>>` from.
const TAKE_SHAPE: &str = "__cudaPopCallConfiguration";
/// The driver and the runtime take fewer frames than this.
const DEEPEST: usize = 12;

/// What each launching instruction has proved to be.
#[derive(Default)]
pub struct Stubs(FxHashMap<(FileId, u64), Option<Frame>>);

impl Stubs {
    /// The kernel's frame for a launch with this native stack, which starts in libcuda.
    pub fn kernel(&mut self, frames: &[NativeFrame]) -> Frame {
        let inner = &frames[..frames.len().min(DEEPEST)];
        let inner = &inner[..inner.iter().take_while(|frame| !frame.caller_is_inferred).count()];
        // A runtime that is linked in has frames of no name inside its entry point.
        let last = inner.iter().rposition(is_cuda);
        let caller = last.and_then(|last| frames.get(last + 1));
        let Some((caller, module)) = caller.and_then(|it| Some((it, it.module.as_ref()?))) else {
            return unnamed(None);
        };
        let find = || kernel_of_stub(module, caller.address).map(|symbol| kernel_frame(&symbol));
        let stub = inner
            .iter()
            .any(is_runtime)
            .then(|| self.0.entry((module.id, caller.address)).or_insert_with(find).clone());
        stub.flatten().unwrap_or_else(|| unnamed(Some(module.path.clone())))
    }
}

/// The frame of a kernel of which only the launching library is known, if that.
pub fn unnamed(library: Option<Arc<str>>) -> Frame {
    Frame { kind: FrameKind::Kernel, ..Frame::native(None, library) }
}

fn is_cuda(frame: &NativeFrame) -> bool {
    library(frame).is_some_and(is_driver) || is_runtime(frame)
}

fn is_runtime(frame: &NativeFrame) -> bool {
    let is_launch = |name: Arc<str>| name.trim_start_matches('_').starts_with("cudaLaunch");
    library(frame).is_some_and(|name| name.starts_with("libcudart"))
        || frame.function().is_some_and(is_launch)
}

fn library(frame: &NativeFrame) -> Option<&str> {
    Some(text::file_name(&frame.module.as_ref()?.path))
}

/// The symbol of the kernel that the function at a linked address is the stub of, if it is one.
pub(super) fn kernel_of_stub(module: &Module, address: u64) -> Option<String> {
    let (symbol, extent) = module.symbol_at(address)?;
    // What follows is the compiler's name for a part or a clone, as in `.cold`.
    let plain = |symbol: &str| symbol.split('.').next().unwrap_or_default().to_owned();
    let symbol = plain(&symbol);
    if symbol.contains(MARK) {
        return marked_kernel(&symbol);
    }
    let is_itself = |&target: &u64| {
        let named = module.symbol_at(target);
        named.is_some_and(|(other, extent)| extent.start == target && plain(&other) == symbol)
    };
    let takes_itself = module.addresses_taken(extent.clone()).iter().any(is_itself);
    (takes_itself && module.calls(extent, TAKE_SHAPE)).then_some(symbol)
}

fn marked_kernel(symbol: &str) -> Option<String> {
    let (before, after) = symbol.split_once(MARK)?;
    if before.is_empty() {
        // As clang marks an `extern "C"` kernel.
        return after.strip_prefix('_').map(str::to_owned);
    }
    let scope = before.trim_end_matches(|last: char| last.is_ascii_digit());
    let length = before[scope.len()..].parse::<usize>().ok()?.checked_sub(MARK.len())?;
    let name = after.get(..length)?;
    if name.starts_with("_Z") {
        return Some(name.to_owned());
    }
    // clang marks only the last part of the kernel's own symbol.
    Some(format!("{scope}{}{}", length.checked_sub(1)?, after.strip_prefix('_')?))
}

#[cfg(test)]
mod tests {
    use super::marked_kernel;

    #[test]
    fn the_mark_comes_off_as_each_compiler_puts_it_on() {
        let kernel = |symbol| marked_kernel(symbol).unwrap();
        assert_eq!(kernel("_Z25__device_stub__Z5saxpyPfiPfi"), "_Z5saxpyPfi");
        assert_eq!(kernel("_ZN2nn20__device_stub__saxpyEPfi"), "_ZN2nn5saxpyEPfi");
        assert_eq!(kernel("__device_stub__saxpy"), "saxpy");
        assert_eq!(marked_kernel("_Z3__device_stub__x"), None);
    }
}
