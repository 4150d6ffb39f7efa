//! What the parameters of probed functions mean, and what must be copied to read them.

use gpuprof_common::specs::{
    ArgCapture,
    capture_flag::{AT_RETURN, INDIRECT, TEXT},
};

use self::{Parameter::*, Side::*};

/// An argument, or a field of a struct that one points to.
#[derive(Clone, Copy, Debug)]
pub enum Parameter {
    Skip,
    /// The handle or address that the call is about.
    Subject,
    /// The handle that it comes from: a module, a library, a kernel or physical memory.
    Owner,
    /// The stream that the call works on.
    Stream,
    /// A stream as the subject, for a call that only asks about it.
    QueriedStream,
    /// CUDA's number for a device.
    Ordinal,
    /// Whether that number is a device's at all.
    Location,
    /// With its axis.
    Grid(usize),
    Block(usize),
    /// A factor of the size.
    Size,
    /// A factor of the size, until the driver has chosen a pitch.
    Width,
    To(Side),
    From(Side),
    /// A kernel's name.
    Text,
    /// A range's name, as a C string and as a `std::string`.
    Label,
    CppLabel,
    /// The totals of PyTorch's allocator, and its `c10::Device`.
    Allocated,
    Reserved,
    TorchDevice,
    Struct(&'static Layout),
    Array(&'static Layout),
    /// The length of the arrays.
    Count,
    // Pointers to what the call fills in.
    Output,
    PitchOutput,
    TextOutput,
    UuidOutput,
}

/// What a parameter says about the source or the destination of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Host,
    Device,
    /// An address that may be either's.
    Any,
    /// A `CUmemorytype`, which says which of the addresses after it counts.
    Type,
    /// Whether it is an address or a CUDA array.
    OperandType,
}

/// A C type that an argument points to.
#[derive(Debug)]
pub struct Layout {
    pub size: u16,
    /// Each with its offset.
    pub fields: &'static [(usize, Parameter)],
}

impl Parameter {
    /// Whether it is 32 bits wide, so that the rest of its register is undefined.
    pub fn is_narrow(self) -> bool {
        let is_type = matches!(self, To(Type | OperandType) | From(Type | OperandType));
        is_type || matches!(self, Ordinal | Location | Grid(_) | Block(_))
    }
}

/// What to copy for the parameter at `position`, if anything.
pub fn capture_at(parameters: &[Parameter], position: usize) -> Option<ArgCapture> {
    let count = || parameters.iter().position(|parameter| matches!(parameter, Count));
    let (flags, length, count) = match parameters[position] {
        Struct(layout) => (0, layout.size, None),
        Array(layout) => (0, layout.size, count()),
        Output | PitchOutput => (AT_RETURN, 8, None),
        UuidOutput => (AT_RETURN, 16, None),
        // eBPF cannot fault a page in. By the return, the function itself has.
        Text => (AT_RETURN | TEXT, 1, None),
        Label => (TEXT, 1, None),
        // In both of libstdc++'s layouts, the first word points to the characters.
        CppLabel => (TEXT | INDIRECT, 1, None),
        TextOutput => (AT_RETURN | TEXT | INDIRECT, 1, None),
        _ => return None,
    };
    let count_argument = count.map_or(0, |position| position as u8 + 1);
    Some(ArgCapture { argument: position as u8, count_argument, flags, offset: 0, length })
}

/// All that is to be copied, with the copies at the return first.
pub fn all_captures(parameters: &[Parameter], is_bookkeeping: bool) -> [ArgCapture; 3] {
    let positions = 0..parameters.len();
    let mut wanted = Vec::from_iter(positions.filter_map(|at| capture_at(parameters, at)));
    // An empty capture at the return gives the call its higher priority in the ring buffer.
    if is_bookkeeping && !wanted.iter().any(|capture| capture.is(AT_RETURN)) {
        wanted.push(ArgCapture { flags: AT_RETURN, ..ArgCapture::default() });
    }
    wanted.sort_by_key(|capture| !capture.is(AT_RETURN));
    std::array::from_fn(|index| wanted.get(index).copied().unwrap_or_default())
}
