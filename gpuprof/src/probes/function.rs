//! A row of a library's table, and the exported symbols that it stands for.

use std::ops::RangeInclusive;

use gpuprof_common::specs::{ProbeSpec, spec_flag};

use super::{
    arguments::{Arguments, Pointee},
    parameters::{self, Parameter},
    role::{Hook, RangeKind, Role},
};

/// For a function whose symbol has no version suffix.
pub(super) const V1: RangeInclusive<u8> = 1..=1;

#[derive(Debug)]
pub struct Function {
    /// Without the suffixes of its variants.
    pub name: &'static str,
    /// The `_v2` and the like that have these parameters. A plain name is version 1.
    pub(super) versions: RangeInclusive<u8>,
    pub role: Role,
    /// Up to the last that matters.
    pub(super) parameters: &'static [Parameter],
}

pub const fn row(
    name: &'static str,
    versions: RangeInclusive<u8>,
    role: Role,
    parameters: &'static [Parameter],
) -> Function {
    Function { name, versions, role, parameters }
}

/// The work that a synchronisation waits for, or that a query asks about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Context,
    Stream,
    Event,
}

impl Function {
    /// A hook's probe may lie past changes to arguments that it has no use for.
    pub(super) fn reads_arguments(&self) -> bool {
        self.role.hook().is_none() || !self.parameters.is_empty()
    }

    /// `None` unless it is a synchronisation or a query.
    pub fn scope(&self) -> Option<Scope> {
        let scope_of = |parameter: &Parameter| match parameter {
            Parameter::Stream | Parameter::QueriedStream => Some(Scope::Stream),
            Parameter::Subject => Some(Scope::Event),
            _ => None,
        };
        matches!(self.role, Role::Synchronize | Role::Query)
            .then(|| self.parameters.iter().find_map(scope_of).unwrap_or(Scope::Context))
    }
}

/// How often jobs call a function, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Frequency {
    /// For probes on gpuprof itself.
    Never,
    Rare,
    /// Such as copies and memsets, of whose many forms a job uses few.
    Occasional,
    Frequent,
    /// Launches of kernels.
    Launch,
}

/// One exported symbol.
#[derive(Clone, Copy, Debug)]
pub struct Export {
    pub function: &'static Function,
    /// Empty for a version newer than the table, whose calls are counted and no more.
    pub(super) parameters: &'static [Parameter],
    /// Whether stream 0 means the thread's own.
    pub is_per_thread: bool,
    /// Whether the kernel has to single-step the instruction under its probe.
    pub is_stepped: bool,
}

impl PartialEq for Export {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.function, other.function)
            && self.parameters.len() == other.parameters.len()
            && self.is_per_thread == other.is_per_thread
    }
}

impl Export {
    /// `values` are the registers and the stack at the entry.
    pub fn read(self, values: &[u64], pointees: &[Pointee], has_returned: bool) -> Arguments {
        Arguments::read(self.function.role, self.parameters, values, pointees, has_returned)
    }

    /// The position of its size, if that is one argument in a register.
    pub fn size_argument_position(self) -> Option<u16> {
        let positions = (0..).zip(self.parameters);
        let mut sizes = positions.filter(|(_, parameter)| matches!(parameter, Parameter::Size));
        let (position, _) = sizes.next().filter(|_| sizes.next().is_none())?;
        (position < 6).then_some(position)
    }

    pub fn frequency(self) -> Frequency {
        match self.function.role {
            Role::LaunchKernel => Frequency::Launch,
            role if role.is_bookkeeping() => Frequency::Rare,
            Role::Copy(_) | Role::Set(_) if self.is_per_thread => Frequency::Rare,
            Role::Copy(_) | Role::Set(_) | Role::HostCallback | Role::Other => {
                Frequency::Occasional
            }
            _ if self.is_per_thread => Frequency::Occasional,
            _ => Frequency::Frequent,
        }
    }

    /// How the eBPF program is to report its calls.
    pub fn spec(self) -> ProbeSpec {
        let role = self.function.role;
        let subject =
            self.parameters.iter().position(|parameter| matches!(parameter, Parameter::Subject));
        let flags = match role {
            Role::Enclosing => spec_flag::ENCLOSES_CALLS,
            Role::Hook(Hook::Tensor) => spec_flag::IS_HOOK | spec_flag::HAS_TENSOR_SIZE,
            Role::Hook(Hook::OutOfMemory) => spec_flag::IS_HOOK,
            Role::Hook(Hook::CloseRange(RangeKind::Nvtx)) => {
                spec_flag::IS_HOOK | spec_flag::SKIPS_STACKS
            }
            Role::Hook(_) => spec_flag::IS_HOOK | spec_flag::SKIPS_NATIVE_STACK,
            Role::LaunchKernel => spec_flag::IS_WINDOWED,
            Role::BeginCapture => spec_flag::BEGINS_CAPTURE | spec_flag::SKIPS_STACKS,
            _ if role.activity().is_none() => spec_flag::SKIPS_STACKS,
            _ => 0,
        };
        ProbeSpec {
            captures: parameters::all_captures(self.parameters, role.is_bookkeeping()),
            flags,
            kernel_argument: subject
                .filter(|_| role == Role::LaunchKernel)
                .map_or(0, |at| at as u32 + 1),
        }
    }
}
