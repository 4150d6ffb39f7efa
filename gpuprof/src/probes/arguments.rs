//! Reads a call's arguments by its row of the table.
//!
//! `cuMemcpy` and `cuMemcpyAsync` have a direction only if the allocations that were seen settle it,
//! and a batch only if all its copies agree. A batch has no size beyond 1,024 copies (73 in 3D), or
//! with a CUDA array.

use gpuprof_common::specs::{ArgCapture, capture_flag::AT_RETURN};

use super::{
    parameters::{Layout, Parameter, Side, capture_at},
    role::Role,
};
use crate::recording::{Dimensions, PoolState};

pub(super) const MEMORY_TYPE_HOST: u64 = 1;
pub(super) const MEMORY_TYPE_UNIFIED: u64 = 4;
pub(super) const OPERAND_POINTER: u64 = 1;
pub(super) const LOCATION_DEVICE: u64 = 1;
const TORCH_DEVICE_CUDA: u8 = 1;

/// A copy of what an argument points to.
pub struct Pointee {
    pub capture: ArgCapture,
    pub argument: u64,
    pub bytes: Box<[u8]>,
}

/// One end of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Host(u64),
    Device,
    /// On the host or a device, depending on the address.
    Any(u64),
}

/// What a call was given, and what it gave back. What it lacks, or was not read, is `None`.
#[derive(Default)]
pub struct Arguments {
    pub subject: Option<u64>,
    pub owner: Option<u64>,
    pub stream: Option<u64>,
    pub ordinal: Option<u32>,
    /// Whether the physical memory that it asks for is the host's.
    pub is_on_host: bool,
    pub grid: Option<Dimensions>,
    pub block: Option<Dimensions>,
    pub bytes: Option<u64>,
    /// The source and destination of each copy.
    pub copies: Vec<(End, End)>,
    pub output: Option<u64>,
    pub pool: PoolState,
    /// A name or a UUID.
    pub text: Option<Box<[u8]>>,
    /// Whether something that the row asks for is missing.
    pub is_incomplete: bool,
}

/// One copy of a batch, or the whole of any other call.
#[derive(Default)]
struct Item {
    size: Option<u64>,
    width: Option<u64>,
    /// A CUDA array's size is in elements, of a type that we do not know.
    has_array: bool,
    to: Option<End>,
    from: Option<End>,
}

impl Arguments {
    pub(super) fn read(
        role: Role,
        parameters: &[Parameter],
        values: &[u64],
        pointees: &[Pointee],
        has_returned: bool,
    ) -> Self {
        let mut arguments = Self::default();
        let mut item = Item::default();
        let mut arrays = Vec::new();
        for (position, (&parameter, &value)) in parameters.iter().zip(values).enumerate() {
            let Some(wanted) = capture_at(parameters, position) else {
                arguments.add(parameter, value, &mut item);
                continue;
            };
            let pointee = pointees
                .iter()
                .find(|pointee| pointee.capture == wanted && pointee.argument == value);
            match (parameter, pointee.map(|pointee| &pointee.bytes)) {
                (_, None) => arguments.is_incomplete |= has_returned || !wanted.is(AT_RETURN),
                (Parameter::Struct(layout), Some(bytes)) => {
                    arguments.add_struct(layout, bytes, &mut item);
                }
                (Parameter::Array(layout), Some(bytes)) => arrays.push((layout, bytes)),
                (Parameter::Output, Some(bytes)) => arguments.output = word_at(bytes, 0),
                (Parameter::PitchOutput, Some(bytes)) => item.width = word_at(bytes, 0),
                (_, Some(bytes)) => arguments.text = Some(bytes.clone()),
            }
        }

        let count = arrays.first().map(|(layout, bytes)| bytes.len() / usize::from(layout.size));
        let mut items = vec![item];
        items.resize_with(count.unwrap_or(1), Item::default);
        for (layout, bytes) in arrays {
            for (bytes, item) in bytes.chunks(layout.size.into()).zip(&mut items) {
                arguments.add_struct(layout, bytes, item);
            }
        }
        let element = if let Role::Set(element) = role { element } else { 1 };
        arguments.bytes = items.iter().try_fold(0u64, |total, item| {
            let size = item.size.filter(|_| !item.has_array)?;
            total.checked_add(size.checked_mul(item.width.unwrap_or(element))?)
        });
        arguments.copies = items.iter().filter_map(|item| item.from.zip(item.to)).collect();
        arguments
    }

    fn add_struct(&mut self, layout: &Layout, bytes: &[u8], item: &mut Item) {
        for &(offset, parameter) in layout.fields {
            self.add(parameter, word_at(bytes, offset).unwrap_or(0), item);
        }
    }

    fn add(&mut self, parameter: Parameter, value: u64, item: &mut Item) {
        let value = if parameter.is_narrow() { value & 0xffff_ffff } else { value };
        let set_axis = |dimensions: &mut Option<Dimensions>, axis: usize| {
            let Dimensions { x, y, z } = dimensions.get_or_insert_default();
            *[x, y, z][axis] = value as u32;
        };
        match parameter {
            Parameter::Subject | Parameter::QueriedStream => self.subject = Some(value),
            Parameter::Owner => self.owner = Some(value),
            Parameter::Stream => self.stream = Some(value),
            Parameter::Location => self.is_on_host = value != LOCATION_DEVICE,
            Parameter::Ordinal => self.ordinal = (!self.is_on_host).then_some(value as u32),
            Parameter::Allocated => self.pool.allocated = value,
            Parameter::Reserved => self.pool.reserved = value,
            Parameter::TorchDevice => {
                let [kind, index, ..] = value.to_le_bytes();
                self.ordinal = (kind == TORCH_DEVICE_CUDA).then_some(index.into());
            }
            Parameter::Grid(axis) => set_axis(&mut self.grid, axis),
            Parameter::Block(axis) => set_axis(&mut self.block, axis),
            Parameter::Size => item.size = Some(item.size.unwrap_or(1).saturating_mul(value)),
            Parameter::Width => item.width = item.width.or(Some(value)),
            Parameter::To(side) | Parameter::From(side) => {
                item.has_array |= side == Side::OperandType && value != OPERAND_POINTER;
                let is_to = matches!(parameter, Parameter::To(_));
                let end = if is_to { &mut item.to } else { &mut item.from };
                *end = Some(refine(*end, side, value));
            }
            _ => {}
        }
    }
}

fn refine(known: Option<End>, side: Side, value: u64) -> End {
    match (side, known) {
        (Side::Type, _) if value == MEMORY_TYPE_HOST => End::Host(0),
        (Side::Type, _) if value == MEMORY_TYPE_UNIFIED => End::Any(0),
        (Side::OperandType, _) if value == OPERAND_POINTER => End::Any(0),
        (Side::Type | Side::OperandType | Side::Device, _) => End::Device,
        (Side::Host, None | Some(End::Host(_))) => End::Host(value),
        (Side::Any, None | Some(End::Any(_))) => End::Any(value),
        (_, Some(known)) => known,
    }
}

/// The little-endian word at `offset`, if all of it is there.
pub fn word_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes)
}
