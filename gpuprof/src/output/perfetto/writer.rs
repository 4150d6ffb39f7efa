//! Writes packets as they come, and each text only once.

use std::io::{self, BufWriter, Write};

use rustc_hash::FxHashMap;

use super::wire::{self, Clock, Clocks, Event, InternedData, Packet, Text, Track};
use crate::text::printable;

/// Beyond this, the interned strings are cleared, here and in the reader.
const MAX_INTERNED_BYTES: usize = 32 << 20;

/// What a slice shows when it is clicked.
pub enum Value<'a> {
    Number(u64),
    Text(&'a str),
}

pub struct Writer<'a> {
    file: BufWriter<&'a mut dyn Write>,
    /// After a failure nothing more is written.
    outcome: io::Result<()>,
    buffer: Vec<u8>,
    tracks: u64,
    /// One for each list of [`InternedData`].
    interned: [FxHashMap<String, u64>; 4],
    interned_bytes: usize,
    /// The wall clock at the trace's time zero.
    origin: u64,
    /// Added to all times.
    shift: u64,
}

impl<'a> Writer<'a> {
    pub fn new(file: &'a mut dyn Write, origin: u64) -> Self {
        let mut writer = Self {
            file: BufWriter::new(file),
            outcome: Ok(()),
            buffer: Vec::new(),
            tracks: 0,
            interned: Default::default(),
            interned_bytes: 0,
            origin,
            shift: 0,
        };
        let clocks = [(wire::TRACE_CLOCK, 0), (wire::WALL_CLOCK, origin)];
        let clocks = Some(Clocks { clocks: clocks.map(|(id, time)| Clock { id, time }).into() });
        writer.send(Packet { clocks, flags: wire::CLEARS_INTERNED, ..Packet::default() });
        writer
    }

    /// From now on, times count from this moment on the wall clock.
    pub fn set_origin(&mut self, unix_time: u64) {
        self.shift = unix_time.saturating_sub(self.origin);
    }

    /// Returns the id that it gave the track.
    pub fn track(&mut self, mut track: Track) -> u64 {
        self.tracks += 1;
        (track.id, track.name) = (self.tracks, printable(&track.name));
        self.send(Packet { track: Some(track), ..Packet::default() });
        self.tracks
    }

    pub fn begin(
        &mut self,
        track: u64,
        time: u64,
        [category, name]: [&str; 2],
        details: &[(&str, Value<'_>)],
    ) {
        if self.interned_bytes > MAX_INTERNED_BYTES {
            (self.interned, self.interned_bytes) = Default::default();
            self.send(Packet { flags: wire::CLEARS_INTERNED, ..Packet::default() });
        }
        let mut new: [Vec<Text>; 4] = Default::default();
        let mut id = |list: usize, text: &str| {
            self.interned[list].get(text).copied().unwrap_or_else(|| {
                let id = self.interned[list].len() as u64 + 1;
                self.interned[list].insert(text.into(), id);
                self.interned_bytes += text.len();
                // A stack has a line for each frame, and those are printable already.
                let text = if list == 3 { text.into() } else { printable(text) };
                new[list].push(Text { id, text });
                id
            })
        };
        let category = Some(id(0, category));
        let name = id(1, name);
        let details = details.iter().map(|(name, value)| match *value {
            Value::Number(number) => {
                wire::Detail { name: id(2, name), number: Some(number), text: None }
            }
            Value::Text(text) => {
                wire::Detail { name: id(2, name), number: None, text: Some(id(3, text)) }
            }
        });
        let details = details.collect();
        let has_new = new.iter().any(|list| !list.is_empty());
        let [categories, names, detail_names, detail_values] = new;
        let texts =
            has_new.then_some(InternedData { categories, names, detail_names, detail_values });
        self.event(
            time,
            Event { category, details, kind: wire::BEGIN, name, track, value: None },
            texts,
        );
    }

    pub fn end(&mut self, track: u64, time: u64) {
        self.event(time, Event { kind: wire::END, track, ..Event::default() }, None);
    }

    pub fn count(&mut self, track: u64, time: u64, value: f64) {
        let event = Event { kind: wire::COUNTER, track, value: Some(value), ..Event::default() };
        self.event(time, event, None);
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.outcome.and_then(|()| self.file.flush())
    }

    fn event(&mut self, time: u64, event: Event, texts: Option<InternedData>) {
        let time = Some(time.saturating_add(self.shift));
        let flags = if event.kind == wire::BEGIN { wire::NEEDS_INTERNED } else { 0 };
        self.send(Packet { time, event: Some(event), texts, flags, ..Packet::default() });
    }

    fn send(&mut self, packet: Packet) {
        if self.outcome.is_ok() {
            self.buffer.clear();
            prost::encoding::message::encode(
                1,
                &Packet { sequence: 1, ..packet },
                &mut self.buffer,
            );
            self.outcome = self.file.write_all(&self.buffer);
        }
    }
}
