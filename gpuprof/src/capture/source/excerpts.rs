//! Keeps the files that were read, and cuts the wanted lines from them, each once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::wanted::LineRequest;
use crate::{
    capture::sink::RecordBuffer,
    recording::{Record, Source},
    text,
};

/// What goes into the recording.
const MAX_LINE_BYTES: usize = 400;
const MAX_FILE_BYTES: usize = 256 << 10;
const MAX_BYTES: usize = 2 << 20;
/// Whole files are held, so that an edit during the recording changes nothing.
const MAX_HELD_BYTES: usize = 32 << 20;
/// Other notes must not be crowded out, nor one cause by another.
const MAX_NOTES_PER_CAUSE: usize = 3;
const TOO_MUCH: &str = "a recording holds only so much source";

#[derive(Default)]
struct File {
    text: String,
    length: u32,
    /// The functions that it has been found to mention.
    functions: FxHashSet<Arc<str>>,
    written: FxHashSet<u32>,
    written_bytes: usize,
}

#[derive(Default)]
pub struct Excerpts {
    files: FxHashMap<Arc<str>, File>,
    held_bytes: usize,
    written_bytes: usize,
    due: BTreeMap<Arc<str>, BTreeSet<u32>>,
    /// Files that have yet to be noted, by why they lack source.
    refusals: BTreeMap<String, Vec<Arc<str>>>,
    refused: FxHashSet<Arc<str>>,
    /// How many have been written, by cause.
    notes: FxHashMap<String, usize>,
}

impl Excerpts {
    /// Fails unless this is now the text under that name.
    pub fn keep(&mut self, name: &Arc<str>, text: String) -> Result<(), String> {
        match self.files.get(name) {
            Some(file) if file.text == text => Ok(()),
            Some(_) => Err("processes ran different files of that name, and the lines shown are \
                            those of the first"
                .into()),
            None if self.held_bytes + text.len() > MAX_HELD_BYTES => Err(TOO_MUCH.into()),
            None => {
                self.held_bytes += text.len();
                let length = text.lines().count() as u32;
                self.files.insert(name.clone(), File { text, length, ..File::default() });
                Ok(())
            }
        }
    }

    pub fn want(&mut self, LineRequest { frame, context }: LineRequest) {
        let Some(file) = self.files.get_mut(&frame.file) else { return };
        // An empty module still runs line 1.
        if frame.line > file.length.max(1) || !file.mentions(&frame.name) {
            return self.refuse(&frame.file, "the code that ran is not in it");
        }
        let around = frame.line.saturating_sub(context).max(1)..=frame.line + context;
        let mut new = around
            .filter(|number| *number <= file.length && !file.written.contains(number))
            .peekable();
        if new.peek().is_some() {
            self.due.entry(frame.file).or_default().extend(new);
        }
    }

    pub fn refuse(&mut self, name: &Arc<str>, why: &str) {
        let may_note = self.notes.get(why).is_none_or(|&count| count < MAX_NOTES_PER_CAUSE);
        if may_note && self.refused.insert(name.clone()) {
            self.refusals.entry(why.into()).or_default().push(name.clone());
        }
    }

    pub fn write(&mut self, sink: &mut RecordBuffer) {
        for (name, numbers) in std::mem::take(&mut self.due) {
            let Some(file) = self.files.get_mut(&name) else { continue };
            let before = file.written_bytes;
            let room = (MAX_FILE_BYTES - before).min(MAX_BYTES - self.written_bytes);
            let (sources, is_whole) = file.cut(&name, &numbers, before + room);
            self.written_bytes += file.written_bytes - before;
            sources.into_iter().for_each(|source| sink.push(Record::Source(source)));
            if !is_whole {
                self.refuse(&name, TOO_MUCH);
            }
        }
        for (why, names) in std::mem::take(&mut self.refusals) {
            let count = self.notes.entry(why.clone()).or_default();
            *count += 1;
            let names = text::short_list(names);
            let end = if *count < MAX_NOTES_PER_CAUSE {
                ""
            } else {
                "; further such files are not named"
            };
            sink.note(format!("source is missing for {names}: {why}{end}"));
        }
    }
}

impl File {
    /// Generated code often borrows the name of a file that it is not in.
    fn mentions(&mut self, function: &Arc<str>) -> bool {
        let is_plain = function.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        // The compiler makes some functions with such names.
        let is_special = function.starts_with("__") && function.ends_with("__");
        !is_plain
            || is_special
            || self.functions.contains(function)
            || self.text.contains(&**function) && self.functions.insert(function.clone())
    }

    /// Those lines in runs, up to `limit` bytes in all from this file, and whether all fitted.
    fn cut(&mut self, name: &str, numbers: &BTreeSet<u32>, limit: usize) -> (Vec<Source>, bool) {
        let mut sources = Vec::<Source>::new();
        for (number, line) in
            (1..).zip(self.text.lines()).filter(|numbered| numbers.contains(&numbered.0))
        {
            let line = match line.floor_char_boundary(MAX_LINE_BYTES) {
                end if end < line.len() => format!("{}…", &line[..end]),
                _ => line.to_owned(),
            };
            let run = sources
                .last_mut()
                .filter(|source| source.first_line + source.lines.len() as u32 == number);
            let bytes = line.len() + 1 + if run.is_some() { 0 } else { name.len() };
            if self.written_bytes + bytes > limit {
                return (sources, false);
            }
            self.written_bytes += bytes;
            self.written.insert(number);
            match run {
                Some(run) => run.lines.push(line),
                None => sources.push(Source {
                    file: name.into(),
                    first_line: number,
                    lines: vec![line],
                }),
            }
        }
        (sources, true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_files_that_are_refused_for_one_cause_do_not_hide_another() {
        let mut excerpts = Excerpts::default();
        let sink = &mut RecordBuffer::default();
        for number in 0..20 {
            excerpts.refuse(&format!("{number}.py").into(), "it is common");
            excerpts.write(sink);
        }
        excerpts.refuse(&"last.py".into(), "it is rare");
        excerpts.write(sink);
        let notes = sink.take(0);
        assert_eq!(notes.len(), MAX_NOTES_PER_CAUSE + 1, "{notes:?}");
        assert!(format!("{:?}", notes.last()).contains("last.py: it is rare"), "{notes:?}");
    }
}
