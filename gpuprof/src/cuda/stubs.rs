//! Names a kernel by the native stack of its launch, for when its look-up was not seen.

use std::{collections::hash_map::Entry, rc::Rc, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    driver::is_driver,
    kernel_names::kernel_frame,
    launch_sites::{Launched, Launcher, RegisteredKernels, Wrapper},
};
use crate::{
    frameworks::operator_of_function,
    native::{FileId, Module, NativeFrame},
    recording::{Frame, FrameKind},
    text,
};

/// The driver and the runtime take fewer frames than this.
const MAX_CUDA_FRAMES: usize = 12;
/// A kernel is passed as an argument through at most this many functions.
const MAX_CALLERS: usize = 4;
/// Where nvcc puts a library's kernels.
const KERNELS_SECTION: &str = ".nv_fatbin";

/// What the native stack of a launch says of its kernel.
pub struct LaunchStack {
    /// The calls that led into the runtime, innermost first, with their linked addresses.
    callers: Vec<(Rc<Module>, u64)>,
    /// The kernel's frame if they do not name it.
    unnamed: Frame,
}

impl LaunchStack {
    /// `frames` start in libcuda, and `python` is the interpreter's file.
    pub fn new(frames: &[NativeFrame], python: Option<FileId>) -> Self {
        let inner =
            frames.iter().take(MAX_CUDA_FRAMES).take_while(|frame| !frame.caller_is_inferred);
        let inner = &frames[..inner.count()];
        // A runtime that is linked in has frames of no name inside its entry point.
        let last = inner.iter().rposition(is_cuda);
        let callers = last.map_or(&[][..], |last| until_inferred(&frames[last + 1..]));
        let wanted = if inner.iter().any(is_runtime) { MAX_CALLERS } else { 0 };
        let call = |frame: &NativeFrame| Some((frame.module.clone()?, frame.address));
        Self {
            callers: callers.iter().take(wanted).map_while(call).collect(),
            unnamed: unnamed(origin(callers, python)),
        }
    }
}

/// What has been read of the job's libraries.
#[derive(Default)]
pub struct Stubs {
    registered: FxHashMap<FileId, RegisteredKernels>,
    /// By file, the call's address, and its callee unless that is the runtime.
    calls: FxHashMap<(FileId, u64, Option<Wrapper>), Option<Launched>>,
    /// By symbol.
    kernels: FxHashMap<Arc<str>, Frame>,
}

impl Stubs {
    /// Does the slow part of the reading now, if the library has kernels.
    pub fn prepare(&mut self, module: &Module) {
        if module.layout().is_some_and(|elf| elf.section(KERNELS_SECTION).is_some()) {
            registered(&mut self.registered, module);
        }
    }

    pub fn kernel(&mut self, stack: &LaunchStack) -> Frame {
        let Some(symbol) = self.symbol(stack) else { return stack.unnamed.clone() };
        self.kernels.entry(symbol).or_insert_with_key(|symbol| kernel_frame(symbol)).clone()
    }

    fn symbol(&mut self, stack: &LaunchStack) -> Option<Arc<str>> {
        let mut wrapper = None;
        for (module, address) in &stack.callers {
            let launched = match self.calls.entry((module.id, *address, wrapper)) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(place) => {
                    let launched = module.if_answered(|| {
                        let registered = registered(&mut self.registered, module)?;
                        Launcher::at(module, registered, *address)?
                            .launched(*address, place.key().2.as_ref())
                    });
                    place.insert(launched?).clone()
                }
            };
            match launched? {
                Launched::Kernel(symbol) => return Some(symbol),
                Launched::Argument(inner) => wrapper = Some(inner),
            }
        }
        None
    }

    /// Drops the caches that are quick to fill again.
    pub fn start_epoch(&mut self) {
        self.calls.clear();
        self.kernels.clear();
        self.registered.retain(|_, registered| !registered.is_empty());
    }
}

fn registered<'a>(
    known: &'a mut FxHashMap<FileId, RegisteredKernels>,
    module: &Module,
) -> Option<&'a RegisteredKernels> {
    Some(match known.entry(module.id) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(place) => {
            place.insert(module.if_answered(|| RegisteredKernels::read(module))?)
        }
    })
}

/// The frames up to the first whose caller is a guess.
fn until_inferred(frames: &[NativeFrame]) -> &[NativeFrame] {
    frames.split_inclusive(|frame| frame.caller_is_inferred).next().unwrap_or_default()
}

/// The library that made a launch, and the operator that it was made for.
fn origin(callers: &[NativeFrame], python: Option<FileId>) -> Option<Arc<str>> {
    let library = &callers.first()?.module.as_ref()?.path;
    // An operator outside Python code says little of what that code launches.
    let is_native = |frame: &&NativeFrame| frame.module.as_ref().map(|module| module.id) != python;
    let mut functions = callers.iter().take_while(is_native).filter_map(NativeFrame::function);
    Some(match functions.find_map(|function| operator_of_function(&function)) {
        Some(operator) => format!("{library} for {operator}").into(),
        None => library.clone(),
    })
}

/// The frame of a kernel of which only the origin is known, if that.
pub fn unnamed(origin: Option<Arc<str>>) -> Frame {
    Frame { kind: FrameKind::Kernel, ..Frame::native(None, origin) }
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
