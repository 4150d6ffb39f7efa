//! Reads from a library's machine code which kernel a call of the CUDA runtime launches.
//!
//! For each kernel, nvcc makes a host function, its stub, and registers the stub's address with the
//! kernel's name as the library loads. A launch passes that address to the runtime, or a handle that
//! was got for it. Nearly all stubs are inlined, so only that argument identifies the kernel.
//!
//! A call that can pass several kernels names none, nor does one whose kernel was kept on the stack, as
//! some of CUB's are. In PyPI's `libtorch_cuda.so` this names all but one of 44,932 launch calls in 2.16
//! for x86-64 (the tests read that file), 99.6% of 38,889 in 2.4.1, and 95.6% of 42,838 in 2.16 for arm64.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::native::{
    Module,
    code::{Call, Function, Value},
};

/// Takes a stub as its second argument, and the kernel's symbol as its third.
const REGISTER: &str = "__cudaRegisterFunction";
/// Calls that for each kernel of one source file, unless it is inlined into the file's constructor.
const REGISTER_ALL: &str = "_ZL31__nv_cudaEntityRegisterCallbackPPv";
/// Fills in a handle, which is its first argument, for the stub that is its second.
const GET_HANDLE: &str = "__cudaGetKernel";
/// What a stub gets its `<<<grid, block>>>` from.
const POP_CONFIGURATION: &str = "__cudaPopCallConfiguration";
/// Parts of the symbols of the runtime's launching functions, with the position of the kernel.
const LAUNCHES: [(&str, usize); 3] =
    [("cudaLaunchKernelEx", 1), ("cudaLaunchKernel", 0), ("cudaLaunchCooperativeKernel", 0)];
/// In the symbol of the half of a stub that the compiler may keep apart. The kernel's follows.
const STUB_MARK: &str = "__device_stub_";

#[derive(Clone)]
pub enum Launched {
    /// The kernel with this symbol.
    Kernel(Arc<str>),
    /// Whichever the calling function was given.
    Argument(Wrapper),
}

/// A function that launches one of its arguments.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Wrapper {
    symbol: Arc<str>,
    position: usize,
}

/// Where one library has the symbols of its kernels, by the addresses of their stubs.
pub struct RegisteredKernels(FxHashMap<u64, u64>);

impl RegisteredKernels {
    pub fn read(module: &Module) -> Self {
        let mut symbols = FxHashMap::default();
        for code in module.constructors().into_iter().filter_map(|at| module.function_code(at)) {
            symbols.extend(argument_pairs(module, &code, REGISTER, [1, 2]));
            for call in calls_of(module, &code, REGISTER_ALL).take(1) {
                let code =
                    call.target().and_then(|at| module.function_code(module.address_of(at)?));
                symbols.extend(
                    code.iter().flat_map(|code| argument_pairs(module, code, REGISTER, [1, 2])),
                );
            }
        }
        Self(symbols)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// One function of a library.
pub struct Launcher<'a> {
    module: &'a Module,
    registered: &'a RegisteredKernels,
    symbol: String,
    code: Function,
    /// The stub of each handle that it fills in, by the handle's address.
    handles: FxHashMap<u64, u64>,
}

impl<'a> Launcher<'a> {
    /// The one at a linked address.
    pub fn at(module: &'a Module, registered: &'a RegisteredKernels, address: u64) -> Option<Self> {
        let (symbol, _) = module.symbol_at(address)?;
        let code = module.function_code(address)?;
        let handles = argument_pairs(module, &code, GET_HANDLE, [0, 1]).collect();
        Some(Self { module, registered, symbol, code, handles })
    }

    /// What its call at a linked address launches. That must call `wrapper`, or else the runtime.
    pub fn launched(&self, address: u64, wrapper: Option<&Wrapper>) -> Option<Launched> {
        let call = self.code.calls().find(|call| call.addresses().contains(&address))?;
        // After a jump in place of a call, the next frame's function is not the one that was called.
        let callee = self.module.callee(call)?;
        let position = match wrapper {
            Some(wrapper) => (callee == wrapper.symbol).then_some(wrapper.position)?,
            None => LAUNCHES.iter().find(|(part, _)| callee.contains(part))?.1,
        };
        match call.argument(position, &|value| self.could_be_kernel(value)) {
            Some(Value::Argument(position)) => {
                Some(Launched::Argument(Wrapper { symbol: self.symbol.as_str().into(), position }))
            }
            value => Some(Launched::Kernel(self.kernel(value?)?.into())),
        }
    }

    fn could_be_kernel(&self, value: Value) -> bool {
        match value {
            // A launch by `<<<…>>>` has its kernel written into it.
            Value::Argument(_) => {
                calls_of(self.module, &self.code, POP_CONFIGURATION).next().is_none()
            }
            _ => self.kernel(value).is_some(),
        }
    }

    /// The symbol of the kernel that a value stands for.
    fn kernel(&self, value: Value) -> Option<String> {
        let stub = match value {
            Value::WordAt(handle) if let Some(&stub) = self.handles.get(&handle) => stub,
            _ => self.module.address_of(value)?,
        };
        if let Some(&symbol) = self.registered.0.get(&stub) {
            return self.module.text_at(symbol);
        }
        // The stub's own symbol differs only in how it writes lambdas.
        let symbol = self.module.function_starting_at(stub)?;
        let symbol = symbol.split('.').next()?;
        if symbol.contains(STUB_MARK) { marked_kernel(symbol) } else { Some(symbol.to_owned()) }
    }
}

/// Two addresses that each call of a function passes. nvcc writes those calls, and no `switch` in them.
fn argument_pairs<'a>(
    module: &'a Module,
    code: &'a Function,
    symbol: &'a str,
    [first, second]: [usize; 2],
) -> impl Iterator<Item = (u64, u64)> {
    calls_of(module, code, symbol).filter_map(move |call| {
        let address = |position| module.address_of(call.argument(position, &|_| false)?);
        address(first).zip(address(second))
    })
}

pub fn calls_of<'a>(
    module: &'a Module,
    code: &'a Function,
    symbol: &'a str,
) -> impl Iterator<Item = Call<'a>> {
    code.calls().filter(move |&call| module.callee(call).is_some_and(|callee| *callee == *symbol))
}

fn marked_kernel(symbol: &str) -> Option<String> {
    let (before, after) = symbol.split_once(STUB_MARK)?;
    if before.is_empty() {
        // As clang marks an `extern "C"` kernel.
        return after.strip_prefix('_').map(str::to_owned);
    }
    let scope = before.trim_end_matches(|last: char| last.is_ascii_digit());
    let length = before[scope.len()..].parse::<usize>().ok()?.checked_sub(STUB_MARK.len())?;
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
