//! What the parameters of driver functions mean, and what must be copied to read them.

use gpuprof_common::recipes::{
    ArgCapture,
    peek_flag::{AT_RETURN, INDIRECT, TEXT},
};

/// An argument, or a field of a struct that one points to.
#[derive(Clone, Copy, Debug)]
pub enum Parameter {
    Skip,
    /// The handle or address that the call is about.
    Subject,
    /// The handle that it comes from: a module, a library, a kernel or physical memory.
    Owner,
    Stream,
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

/// What is said of one end of a copy.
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

/// One of `cuda.h`'s types.
#[derive(Debug)]
pub struct Layout {
    pub size: u16,
    /// By offset.
    pub fields: &'static [(usize, Parameter)],
}

use Parameter::*;
use Side::*;

pub static LAUNCH_CONFIG: Layout = Layout {
    size: 56,
    fields: &[
        (0, Grid(0)),
        (4, Grid(1)),
        (8, Grid(2)),
        (12, Block(0)),
        (16, Block(1)),
        (20, Block(2)),
        (32, Stream),
    ],
};

#[rustfmt::skip]
pub static COPY_2D: Layout = Layout {
    size: 128,
    fields: &[
        (16, From(Type)), (24, From(Host)), (32, From(Any)),
        (72, To(Type)), (80, To(Host)), (88, To(Any)),
        (112, Size), (120, Size),
    ],
};

/// The form for peers has its fields in the same places.
#[rustfmt::skip]
pub static COPY_3D: Layout = Layout {
    size: 200,
    fields: &[
        (32, From(Type)), (40, From(Host)), (48, From(Any)),
        (120, To(Type)), (128, To(Host)), (136, To(Any)),
        (176, Size), (184, Size), (192, Size),
    ],
};

#[rustfmt::skip]
pub static COPY_OPERATION: Layout = Layout {
    size: 112,
    fields: &[
        (0, From(OperandType)), (8, From(Any)),
        (40, To(OperandType)), (48, To(Any)),
        (80, Size), (88, Size), (96, Size),
    ],
};

pub static ALLOCATION_PROPERTIES: Layout =
    Layout { size: 32, fields: &[(8, Location), (12, Ordinal)] };
pub static ADDRESSES_TO: Layout = Layout { size: 8, fields: &[(0, To(Any))] };
pub static ADDRESSES_FROM: Layout = Layout { size: 8, fields: &[(0, From(Any))] };
pub static SIZES: Layout = Layout { size: 8, fields: &[(0, Size)] };

impl Parameter {
    /// Whether it is 32 bits wide, so that the rest of its register is junk.
    pub fn is_narrow(self) -> bool {
        let is_type = matches!(self, To(Type | OperandType) | From(Type | OperandType));
        is_type || matches!(self, Ordinal | Location | Grid(_) | Block(_))
    }
}

/// What to copy for the parameter at `position`, if anything.
pub fn peek(parameters: &[Parameter], position: usize) -> Option<ArgCapture> {
    let count = || parameters.iter().position(|parameter| matches!(parameter, Count));
    let (flags, length, times) = match parameters[position] {
        Struct(layout) => (0, layout.size, None),
        Array(layout) => (0, layout.size, count()),
        Output | PitchOutput => (AT_RETURN, 8, None),
        UuidOutput => (AT_RETURN, 16, None),
        // eBPF cannot bring a page in, and by the return the driver has.
        Text => (AT_RETURN | TEXT, 1, None),
        TextOutput => (AT_RETURN | TEXT | INDIRECT, 1, None),
        _ => return None,
    };
    let times = times.map_or(0, |position| position as u8 + 1);
    Some(ArgCapture { argument: position as u8, times, flags, offset: 0, length })
}

pub fn peeks(parameters: &[Parameter], is_bookkeeping: bool) -> [ArgCapture; 3] {
    let mut wanted = Vec::from_iter((0..parameters.len()).filter_map(|at| peek(parameters, at)));
    if is_bookkeeping && !wanted.iter().any(|peek| peek.is(AT_RETURN)) {
        wanted.push(ArgCapture { flags: AT_RETURN, ..ArgCapture::default() });
    }
    wanted.sort_by_key(|peek| !peek.is(AT_RETURN));
    std::array::from_fn(|index| wanted.get(index).copied().unwrap_or_default())
}
