//! Finds the events in a stream of JSON, which may be broken in places or cut short.
//!
//! It tries each object that is not a key's value, and takes those that have a `ph` for events.
//! It tracks neither depth nor strings, so a syntax error cannot throw it off.

use std::io::{self, Read};

use serde::de::IgnoredAny;

use super::event::Event;
use crate::import::streams::is_truncation;

const CHUNK_BYTES: u64 = 1 << 20;
/// The most that is held of one event, and of the text before and after the events.
const MAX_HELD_BYTES: usize = 16 << 20;
/// Nested broken objects are each parsed up to the error, which can take quadratic time. Once that
/// has cost this many bytes plus [`MAX_RESCANS`] times those scanned, the rest counts as damaged.
const BASE_RESCAN_BYTES: usize = 256 << 20;
const MAX_RESCANS: usize = 16;

/// The text around a trace's events.
#[derive(Default)]
pub struct TraceMetadata {
    /// The text before the first event, and after the last.
    pub head: Vec<u8>,
    pub tail: Vec<u8>,
    pub is_cut: bool,
}

impl TraceMetadata {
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

/// Hands each event to `deliver`, and says whether its JSON was valid.
pub fn scan(
    file: impl Read,
    mut deliver: impl FnMut(&Event<'_>, bool),
) -> io::Result<TraceMetadata> {
    let mut window = Window { file, bytes: Vec::new(), at: 0, has_ended: false, is_cut: false };
    let mut head = None;
    let mut skipped = Vec::new();
    // The first `{` may open the whole file.
    let mut last_mark = b':';
    let mut is_in_array = false;
    let mut rescan_budget = BASE_RESCAN_BYTES;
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
                    rescan_budget += MAX_RESCANS * length;
                    continue;
                }
                Ok((_, whole)) => length = whole,
                Err(error) if error.is_eof() && rest.len() < MAX_HELD_BYTES => {
                    if window.fill()? {
                        continue;
                    }
                    window.is_cut = true;
                    wasted = window.rest().len();
                }
                Err(error) => {
                    deliver(&Event::parse_partial(rest), false);
                    wasted = offset_of(&error, rest);
                }
            }
        }
        let Some(left) = (rescan_budget + MAX_RESCANS * length).checked_sub(wasted) else {
            window.is_cut = true;
            break;
        };
        rescan_budget = left;
        let text = &window.rest()[..length];
        if skipped.len() < MAX_HELD_BYTES {
            skipped.extend_from_slice(text);
        }
        last_mark = text.trim_ascii_end().last().copied().unwrap_or(last_mark);
        is_in_array |= last_mark == b'[';
        window.at += length;
    }
    Ok(match head {
        Some(head) => {
            let is_cut =
                window.is_cut || skipped.len() < MAX_HELD_BYTES && !closes(&head, &skipped);
            TraceMetadata { head, tail: skipped, is_cut }
        }
        None => {
            let is_cut =
                window.is_cut || skipped.len() < MAX_HELD_BYTES && is_open(without_bom(&skipped));
            TraceMetadata { head: skipped, tail: Vec::new(), is_cut }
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

/// serde_json takes a text that stops at `1.` or `1e` for a syntax error, and not for an early end.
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
        match self.file.by_ref().take(CHUNK_BYTES).read_to_end(&mut self.bytes) {
            Ok(length) => self.has_ended = length == 0,
            Err(error) if is_truncation(&error) => {
                self.has_ended = true;
                self.is_cut = true;
            }
            Err(error) => return Err(error),
        }
        Ok(self.bytes.len() > before)
    }
}
