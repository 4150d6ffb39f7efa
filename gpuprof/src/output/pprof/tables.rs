//! Interns the strings, functions and locations of a pprof file.

use rustc_hash::FxHashMap;

use super::wire::{Function, Line, Location, Mapping, Profile};
use crate::{
    output::labels,
    recording::{Frame, FrameKind},
    text::printable,
};

const MAPPING: u64 = 1;

#[derive(Default)]
pub struct Tables {
    pub file: Profile,
    strings: FxHashMap<String, i64>,
    functions: FxHashMap<Function, u64>,
    locations: FxHashMap<Line, u64>,
    frames: FxHashMap<Frame, u64>,
}

impl Tables {
    pub fn new() -> Self {
        let mut tables = Self::default();
        tables.text("");
        // Tells readers not to look for a binary to take names from.
        let file = tables.text("gpuprof");
        let mapping =
            Mapping { id: MAPPING, file, has_functions: true, has_files: true, has_lines: true };
        tables.file.mappings.push(mapping);
        tables
    }

    pub fn text(&mut self, text: &str) -> i64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        let index = self.file.strings.len() as i64;
        self.file.strings.push(printable(text));
        self.strings.insert(text.into(), index);
        index
    }

    /// The location of a node that is not code, such as a thread or a wait.
    pub fn named(&mut self, name: &str) -> u64 {
        self.location(name, "", "", 0)
    }

    pub fn frame(&mut self, frame: &Frame) -> u64 {
        if let Some(&id) = self.frames.get(frame) {
            return id;
        }
        let label = labels::frame(frame);
        // pprof takes a name that equals its system name for C++, and would drop all of `<module>`.
        let id = match frame.kind {
            FrameKind::Python => self.location(&frame.name, "", &frame.file, frame.line),
            FrameKind::Kernel if !frame.name.is_empty() => {
                self.location(&label, &frame.file, "", 0)
            }
            _ => self.location(&label, "", &frame.file, 0),
        };
        self.frames.insert(frame.clone(), id);
        id
    }

    fn location(&mut self, name: &str, system_name: &str, file: &str, line: u32) -> u64 {
        let [name, system_name, file] = [name, system_name, file].map(|text| self.text(text));
        let function = Function { id: 0, name, system_name, file };
        let function = *self.functions.entry(function).or_insert_with(|| {
            let id = self.file.functions.len() as u64 + 1;
            self.file.functions.push(Function { id, ..function });
            id
        });
        let line = Line { function, line: line.into() };
        *self.locations.entry(line).or_insert_with(|| {
            let id = self.file.locations.len() as u64 + 1;
            self.file.locations.push(Location { id, mapping: MAPPING, lines: vec![line] });
            id
        })
    }
}
