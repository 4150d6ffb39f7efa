//! What a recording holds and no export shows.

use std::{collections::BTreeMap, path::Path};

use gpuprof::{Recording, records::Record};

/// The contents of a recording of one segment.
#[derive(Debug, Default, PartialEq)]
pub struct Contents {
    /// By file, and by line number.
    pub sources: BTreeMap<String, BTreeMap<usize, String>>,
    pub notes: Vec<String>,
    /// The number of each long wait's activity, and the names of its frames, innermost first.
    pub waits: Vec<(i32, Vec<String>)>,
}

impl Contents {
    pub fn read(path: &Path) -> Self {
        let mut contents = Self::default();
        for record in Recording::open(path).unwrap().records() {
            match record.unwrap() {
                Record::Note(note) => contents.notes.push(note.text),
                Record::Source(source) => {
                    contents.add_source(source.file, source.first_line, source.lines)
                }
                Record::Wait(wait) => {
                    let names = wait.site.stack.frames().map(|frame| frame.name.to_string());
                    contents.waits.push((wait.site.activity as i32, names.collect()));
                }
                _ => {}
            }
        }
        contents
    }

    pub(super) fn add_source(&mut self, file: String, first_line: u32, lines: Vec<String>) {
        let known = self.sources.entry(file).or_default();
        for (number, line) in (first_line as usize..).zip(lines) {
            assert_eq!(known.insert(number, line), None, "line {number} came twice");
        }
    }
}
