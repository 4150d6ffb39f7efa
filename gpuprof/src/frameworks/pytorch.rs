//! What a stack shows of how a job uses PyTorch: its loader, its set-up, and its synchronisations.

use super::{
    functions::{ANY, Function, is_one_of, passes_through, python_frames},
    ownership::{CodeOwner, Ownership},
};
use crate::recording::{Frame, FrameKind, Stack};

const LOADERS: [Function; 4] =
    [("datasets/", ANY), ("torch/utils/data/", ANY), ("torchdata/", ANY), ("webdataset/", ANY)];
const DATA_LOADER: &str = "torch/utils/data/dataloader.py";
const FETCHING: [Function; 1] = [("torch/utils/data/_utils/fetch.py", "fetch")];
const PINNING: [Function; 1] = [("torch/utils/data/_utils/pin_memory.py", ANY)];
const AWAITING_WORKERS: [Function; 2] =
    [(DATA_LOADER, "_get_data"), (DATA_LOADER, "_try_get_data")];
const RESTARTING_WORKERS: [Function; 2] =
    [(DATA_LOADER, "_get_iterator"), (DATA_LOADER, "_shutdown_workers")];

/// What a job does once, to get ready: it makes, loads, moves, wraps and compiles its model.
const SET_UP: [Function; 14] = [
    ("torch/nn/modules/module.py", "_apply"),
    ("torch/nn/modules/module.py", "load_state_dict"),
    ("torch/nn/", "__init__"),
    ("torch/nn/", "reset_parameters"),
    ("torch/optim/", "__init__"),
    ("torch/cuda/__init__.py", "_lazy_init"),
    ("torch/distributed/distributed_c10d.py", "init_process_group"),
    ("torch/_dynamo/convert_frame.py", "_compile"),
    ("torch/_inductor/compile_fx.py", "compile_fx_inner"),
    ("torch/_inductor/runtime/triton_heuristics.py", "autotune_to_one_config"),
    ("triton/compiler/compiler.py", "compile"),
    ("transformers/", "from_pretrained"),
    ("diffusers/", "from_pretrained"),
    ("timm/", "create_model"),
];

const GRAD_SCALER: [Function; 2] = [
    ("torch/amp/grad_scaler.py", "_maybe_opt_step"),
    ("torch/cuda/amp/grad_scaler.py", "_maybe_opt_step"),
];
const EMPTY_CACHE: [Function; 1] = [("torch/cuda/memory.py", "empty_cache")];
const GENERATE: [Function; 1] = [("transformers/generation/", ANY)];
/// Through these the caller itself reads a tensor, as with `print(tensor)`. Other libraries copy
/// PyTorch's names.
const TENSOR_METHODS: [Function; 4] = [
    ("torch/_tensor.py", "__repr__"),
    ("torch/_tensor.py", "__format__"),
    ("", "item"),
    ("", "tolist"),
];
/// The methods that read a GPU tensor on the host, as a line of source has them.
pub const TENSOR_READS: [&str; 4] = [".item()", ".tolist()", ".cpu()", ".numpy()"];
const EXPLICIT_SYNCS: [Function; 1] = [("", "synchronize")];

/// What a thread does in a data loader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Loading {
    /// It makes a batch itself, as it does where there are no workers.
    Fetching,
    AwaitingWorkers,
    /// It starts or stops the workers, as it does at each epoch unless they persist.
    RestartingWorkers,
    Other,
}

impl Loading {
    pub fn of(stack: &Stack) -> Option<Self> {
        let is_named = |part| stack.hiding_native().frames().any(|frame| frame.name.contains(part));
        if !is_loading(stack) {
            None
        } else if passes_through(stack, &RESTARTING_WORKERS) {
            Some(Self::RestartingWorkers)
        } else if passes_through(stack, &FETCHING) || is_named("#_SingleProcessDataLoaderIter") {
            Some(Self::Fetching)
        } else if passes_through(stack, &AWAITING_WORKERS) || is_named("#_MultiProcessingData") {
            Some(Self::AwaitingWorkers)
        } else {
            Some(Self::Other)
        }
    }
}

pub fn is_loading(stack: &Stack) -> bool {
    // A trace without Python frames has only the loader's annotation.
    let mut frames = stack.hiding_native().frames();
    frames.any(|frame| frame.name.contains("DataLoader") || is_one_of(frame, &LOADERS))
}

/// Whether its innermost Python frame is PyTorch's own, on the way to an operator.
pub fn is_dispatching(stack: &Stack) -> bool {
    let innermost = python_frames(stack).next();
    innermost.is_some_and(|frame| is_one_of(frame, &[("torch/", ANY)])) && !is_loading(stack)
}

pub fn is_pinning(stack: &Stack) -> bool {
    stack.frames().any(|frame| {
        is_one_of(frame, &PINNING)
            || frame.kind == FrameKind::Operator && frame.name.ends_with("pin_memory")
    })
}

pub fn is_setting_up(stack: &Stack) -> bool {
    passes_through(stack, &SET_UP)
}

/// Whose code asks for a synchronisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncSource<'a> {
    /// It reads back whether a gradient has overflowed.
    GradScaler,
    /// `torch.cuda.synchronize()`, or that of a stream or an event.
    Explicit,
    EmptyCache,
    /// It reads back, after each token, whether all sequences have ended.
    Generate,
    /// This other function of a library.
    Library(&'a Frame),
    /// The calling line reads or uploads a tensor itself.
    Caller,
}

impl<'a> SyncSource<'a> {
    pub fn of(stack: &'a Stack, ownership: &Ownership) -> Self {
        let is_library = |frame: &&Frame| ownership.author_of(&frame.file) == CodeOwner::Library;
        let mut library = Vec::from_iter(python_frames(stack).take_while(is_library));
        // In a trace, a function that is written in C has a frame too.
        library.retain(|frame| *frame.file != *"<built-in>");
        // The outermost is what the user's line called.
        let called = library.last().copied();
        let passes = |functions| library.iter().any(|frame| is_one_of(frame, functions));
        match called {
            _ if passes(&GRAD_SCALER[..]) => Self::GradScaler,
            None => Self::Caller,
            Some(frame) if is_one_of(frame, &TENSOR_METHODS) => Self::Caller,
            Some(frame) if is_one_of(frame, &EXPLICIT_SYNCS) => Self::Explicit,
            Some(frame) if is_one_of(frame, &EMPTY_CACHE) => Self::EmptyCache,
            Some(_) if is_one_of(library[0], &GENERATE) => Self::Generate,
            Some(called) => {
                let is_method =
                    |frame| is_one_of(frame, &TENSOR_METHODS) || is_one_of(frame, &EXPLICIT_SYNCS);
                let asker = library.iter().copied().find(|frame| !is_method(frame));
                Self::Library(asker.unwrap_or(called))
            }
        }
    }
}
