//! Finds the events in a stream of JSON, which may be broken in places or cut short.
//!
//! It tries each object that is not a key's value, and takes those that have a `ph` for events.
//! Having no idea of depth or of being in a string, it cannot be put out of step by a fault.

use std::io::{self, ErrorKind, Read};

use serde::de::IgnoredAny;

use super::event::Event;

const CHUNK: u64 = 1 << 20;
/// The most that is held of one event, and of the text before and after the events.
const LONGEST: usize = 16 << 20;
/// Broken objects within each other are each read up to the fault. Once that has cost so much, and
/// so many times what has been passed, the rest of the file counts as damaged.
const FREE_REREADING: usize = 256 << 20;
const MOST_REREADINGS: usize = 16;

/// What there was besides the events.
#[derive(Default)]
pub struct Remains {
    /// The text before the first event, and after the last.
    pub head: Vec<u8>,
    pub tail: Vec<u8>,
    pub is_cut: bool,
}

impl Remains {
    pub fn may_lack_events(&self) -> bool {
        self.is_cut && !self.tail.trim_ascii_start().starts_with(b"]")
    }
}

/// Whether a file that starts with these bytes holds JSON. A folded file may start with `[` too.
pub fn is_json(start: &[u8]) -> bool {
    let mut marks = without_bom(start).iter().filter(|byte| !byte.is_ascii_whitespace()).copied();
    matches!(
        [marks.next(), marks.next(), marks.next()],
        [Some(b'{'), None | Some(b'"' | b'}'), _]
            | [Some(b'['), None | Some(b']'), None]
            | [Some(b'['), Some(b'{'), None | Some(b'"' | b'}')]
    )
}

/// Hands each event to `deliver`, and says whether its JSON was sound.
pub fn scan(file: impl Read, mut deliver: impl FnMut(&Event<'_>, bool)) -> io::Result<Remains> {
    let mut window = Window { file, bytes: Vec::new(), at: 0, has_ended: false, is_cut: false };
    let mut head = None;
    let mut skipped = Vec::new();
    // The first `{` may open the whole file.
    let mut last_mark = b':';
    let mut is_in_array = false;
    let mut patience = FREE_REREADING;
    while !window.rest().is_empty() || window.fill()? {
        let rest = window.rest();
        let mut length = 1;
        let mut wasted = 0;
        if rest[0] == b'{' && last_mark != b':' && is_in_array {
            match Event::parse(without_half_number(rest)) {
                Ok((event, length)) if !event.phase.0.is_empty() || event.is_trace => {
                    deliver(&event, true);
                    head.get_or_insert_with(|| std::mem::take(&mut skipped));
                    skipped.clear();
                    window.at += length;
                    patience += MOST_REREADINGS * length;
                    continue;
                }
                Ok((_, whole)) => length = whole,
                Err(error) if error.is_eof() && rest.len() < LONGEST => {
                    if window.fill()? {
                        continue;
                    }
                    (window.is_cut, wasted) = (true, window.rest().len());
                }
                Err(error) => {
                    deliver(&Event::salvage(rest), false);
                    wasted = offset_of(&error, rest);
                }
            }
        }
        let Some(left) = (patience + MOST_REREADINGS * length).checked_sub(wasted) else {
            window.is_cut = true;
            break;
        };
        patience = left;
        let text = &window.rest()[..length];
        if skipped.len() < LONGEST {
            skipped.extend_from_slice(text);
        }
        last_mark = text.trim_ascii_end().last().copied().unwrap_or(last_mark);
        is_in_array |= last_mark == b'[';
        window.at += length;
    }
    Ok(match head {
        Some(head) => {
            let is_cut = window.is_cut || skipped.len() < LONGEST && !closes(&head, &skipped);
            Remains { head, tail: skipped, is_cut }
        }
        None => {
            let is_cut = window.is_cut || skipped.len() < LONGEST && is_open(without_bom(&skipped));
            Remains { head: skipped, tail: Vec::new(), is_cut }
        }
    })
}

fn offset_of(error: &serde_json::Error, json: &[u8]) -> usize {
    let line_ends = memchr::memchr_iter(b'\n', json).take(error.line().saturating_sub(1));
    line_ends.last().unwrap_or(0) + error.column()
}

/// Whether `tail` ends the array of events, and the object around that if there is one.
fn closes(head: &[u8], tail: &[u8]) -> bool {
    let is_bare = without_bom(head).trim_ascii_start().starts_with(b"[");
    let opening: &[u8] = if is_bare { b"[" } else { br#"{"":["# };
    memchr::memchr(b']', tail).is_some_and(|end| !is_open(&[opening, &tail[end..]].concat()))
}

fn is_open(json: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(without_half_number(json))
        .is_err_and(|error| error.is_eof())
}

/// serde_json takes a text that stops at `1.` or `1e` for a fault, and not for an early end.
fn without_half_number(json: &[u8]) -> &[u8] {
    let half = json.iter().rev().take(2).take_while(|byte| b".eE+-".contains(byte)).count();
    &json[..json.len() - half]
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// The part of the file that is in memory.
struct Window<R> {
    file: R,
    bytes: Vec<u8>,
    at: usize,
    has_ended: bool,
    is_cut: bool,
}

impl<R: Read> Window<R> {
    fn rest(&self) -> &[u8] {
        &self.bytes[self.at..]
    }

    /// Returns whether there was more.
    fn fill(&mut self) -> io::Result<bool> {
        if self.has_ended {
            return Ok(false);
        }
        self.bytes.drain(..std::mem::take(&mut self.at));
        let before = self.bytes.len();
        match self.file.by_ref().take(CHUNK).read_to_end(&mut self.bytes) {
            Ok(length) => self.has_ended = length == 0,
            // That is how gzip reports a cut, and damage.
            Err(error)
                if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::InvalidInput) =>
            {
                (self.has_ended, self.is_cut) = (true, true);
            }
            Err(error) => return Err(error),
        }
        Ok(self.bytes.len() > before)
    }
}
