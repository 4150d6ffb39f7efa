//! Turns a code object into a function name, a file and lines.

use std::sync::Arc;

use bytemuck::Zeroable;
use gpuprof_common::{
    events::{Excerpt, NewCode},
    python::{CodeFields, Memory, Walker},
};

use super::{
    classes::{self, Method},
    lines::Lines,
    objects,
    runtime::Runtime,
    versions::Version,
};
use crate::{
    frameworks::modules::FORWARD,
    recording::{Frame, FrameKind},
};

/// A longer line table is cut here, and the instructions beyond have no line.
const MAX_TABLE_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub struct Code {
    name: Arc<str>,
    pub file: Arc<str>,
    /// For a method called `forward`, the name of its class.
    pub class: Option<Arc<str>>,
    lines: Lines,
}

impl Code {
    /// Reads the object at `address`, provided that it is still the one with this identity.
    pub fn read(
        runtime: &Runtime,
        address: u64,
        identity: u32,
        memory: &impl Memory,
    ) -> Option<Self> {
        let fields = || {
            let fields = Walker::zeroed().read_code(&runtime.interpreter, address, memory)?;
            (fields.identity == identity).then_some(fields)
        };
        let code = Self::decode(runtime.version, &fields()?, memory, usize::MAX)?;
        // It may have been freed during the read.
        let code = code.with_class(runtime, address, memory);
        fields().map(|_| code)
    }

    /// Uses what the probe copied, and reads `memory` only if that was too little.
    pub fn from_event(runtime: &Runtime, event: &NewCode, memory: &impl Memory) -> Option<Self> {
        let version = runtime.version;
        let fields = &event.fields;
        let copy = CopiedMemory([
            (fields.name, bytes_of(&event.name)),
            (fields.file, bytes_of(&event.file)),
            (fields.line_table, bytes_of(&event.line_table)),
        ]);
        Self::decode(version, fields, &copy, usize::MAX)
            .map(|code| code.with_class(runtime, event.address, memory))
            .or_else(|| Self::read(runtime, event.address, fields.identity, memory))
            .or_else(|| {
                let (start, _) = objects::locate_bytes(version, fields.line_table, &copy)?;
                let header = start.wrapping_sub(fields.line_table) as usize;
                let copied = bytes_of(&event.line_table).len().checked_sub(header)?;
                Self::decode(version, fields, &copy, copied)
            })
    }

    fn decode(
        version: &Version,
        fields: &CodeFields,
        memory: &impl Memory,
        table_limit: usize,
    ) -> Option<Self> {
        let (start, length) = objects::locate_bytes(version, fields.line_table, memory)?;
        let mut table = vec![0; length.min(table_limit).min(MAX_TABLE_BYTES)];
        memory.read(start, &mut table)?;
        Some(Self {
            name: objects::read_string(version, fields.name, memory)?.into(),
            file: objects::read_string(version, fields.file, memory)?.into(),
            class: None,
            lines: Lines::decode(version.lines, fields.first_line, &table, table.len() == length),
        })
    }

    /// Few functions need their class, so the probe does not copy it.
    fn with_class(self, runtime: &Runtime, address: u64, memory: &impl Memory) -> Self {
        let version = runtime.version;
        let find = || {
            // `co_qualname` came with 3.11, and follows `co_name`.
            if version.has_c_frame_each() {
                let method = Method { address, name: &self.name, file: &self.file };
                return classes::find(version, runtime.modules(memory)?, &method, memory);
            }
            let field = address.wrapping_add(u64::from(version.frames.code_file) + 16);
            let whole = objects::read_string(version, memory.word(field)?, memory)?;
            Some(whole.strip_suffix(&*self.name)?.strip_suffix('.')?.rsplit('.').next()?.into())
        };
        let class = (*self.name == *FORWARD).then(find).flatten().map(Arc::from);
        Self { class, ..self }
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.name.len() + self.file.len() + self.lines.bytes()
    }

    /// The frame at this instruction, or `None` if tracebacks leave it out too.
    pub fn frame(&self, instruction: i32) -> Option<Frame> {
        if is_init_trampoline(&self.name, &self.file) {
            return None;
        }
        let line = self.lines.line_at(instruction).unwrap_or(0);
        Some(Frame {
            kind: FrameKind::Python,
            name: self.name.clone(),
            file: self.file.clone(),
            line,
            folders: 0,
        })
    }
}

/// From 3.13, a hidden frame of this name and file checks what an `__init__` returns.
pub(super) fn is_init_trampoline(function: &str, file: &str) -> bool {
    function == "__init__" && file == function
}

fn bytes_of<const N: usize>(excerpt: &Excerpt<N>) -> &[u8] {
    &excerpt.bytes[..(excerpt.length as usize).min(N)]
}

/// Pieces of the target's memory, each with its address.
struct CopiedMemory<'a>([(u64, &'a [u8]); 3]);

impl Memory for CopiedMemory<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let bytes = self.0.iter().find_map(|&(start, bytes)| {
            bytes.get(address.checked_sub(start)? as usize..)?.get(..into.len())
        })?;
        into.copy_from_slice(bytes);
        Some(())
    }
}
