//! Turns a file's frames back into records.

use std::sync::Arc;

use prost::{
    Message, decode_length_delimiter,
    encoding::{WireType, decode_key, skip_field},
};
use rustc_hash::FxHashMap;
use zstd::zstd_safe::{DCtx, ResetDirective};

use super::{
    Frame, FrameKind, Record, Site, Stack, Sum, Wait, WithSite,
    format::read_up_to,
    stack::prefetch,
    wire::{self, Body},
};

/// Far above what the writer makes. They keep a crafted file from exhausting memory or stack.
pub const MAX_FRAME_BYTES: u64 = 16 << 20;
const MAX_FRAME_ENTRIES: usize = 1 << 18;
const MAX_ENTRY_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 4096;
/// A file may unpack to this much, plus `MAX_RATIO` times its own size.
const BASE_UNPACKED_BYTES: u64 = 128 << 20;
const MAX_RATIO: u64 = 100;
const MAX_KEPT_STACKS: usize = 300_000;

/// Why a frame gives no records.
#[derive(Debug, PartialEq, Eq)]
pub enum DecodeError {
    Corrupt,
    /// It is past this limit.
    TooLarge(&'static str),
}

/// The indices of a stack's caller, name and file, and its kind and line.
type StackKey = [u32; 6];

/// Each segment defines its texts and stacks anew, under numbers of its own. The decoder builds
/// each only once, and keeps its index.
#[derive(Default)]
pub struct Decoder {
    texts: Vec<Arc<str>>,
    text_indices: FxHashMap<Arc<str>, u32>,
    stacks: Vec<(StackKey, Stack)>,
    /// Without those that directly follow their callers. Most do, which spares a slow look-up.
    stack_indices: FxHashMap<StackKey, u32>,
    /// The index for each of the current segment's numbers.
    text_numbers: Vec<u32>,
    stack_numbers: Vec<u32>,
    zstd: Option<DCtx<'static>>,
    /// Empty, and kept for its capacity.
    spare: Vec<wire::Entry>,
    /// The size of all frames so far, before and after unpacking.
    packed: u64,
    unpacked: u64,
}

impl Decoder {
    /// Readies it for another file. Its stacks are kept, unless there are very many.
    pub fn reset(&mut self) {
        if self.stacks.len() > MAX_KEPT_STACKS
            || self.texts.iter().map(|text| 64 + text.len()).sum::<usize>() > 64 * MAX_KEPT_STACKS
        {
            *self = Self::default();
        }
        self.packed = 0;
        self.unpacked = 0;
        self.text_numbers.clear();
        self.stack_numbers.clear();
    }

    pub fn decode_frame(&mut self, frame: &[u8]) -> Result<Vec<Record>, DecodeError> {
        let mut batch = self.unpack(frame)?;
        let mut entries = batch.drain(..);
        let mut records = Vec::with_capacity(entries.len());
        while let Some(entry) = entries.next() {
            self.prefetch(entries.as_slice());
            if let Some(body) = entry.body {
                self.decode(body, &mut records).ok_or(DecodeError::Corrupt)?;
            }
        }
        drop(entries);
        self.spare = batch;
        Ok(records)
    }

    pub(super) fn unpack(&mut self, frame: &[u8]) -> Result<Vec<wire::Entry>, DecodeError> {
        let context = self.zstd.get_or_insert_with(DCtx::create);
        context.reset(ResetDirective::SessionOnly).map_err(|_| DecodeError::Corrupt)?;
        let plain = zstd::Decoder::with_context(frame, context);
        let plain = read_up_to(plain, MAX_FRAME_BYTES + 1).map_err(|_| DecodeError::Corrupt)?;
        if plain.len() as u64 > MAX_FRAME_BYTES {
            return Err(DecodeError::TooLarge("a frame unpacks to over 16 MiB"));
        }
        self.packed += frame.len() as u64;
        self.unpacked += plain.len() as u64;
        self.split(&plain)
    }

    /// Reads a [`wire::Batch`] an entry at a time, since two bytes can take hundreds in memory.
    fn split(&mut self, mut plain: &[u8]) -> Result<Vec<wire::Entry>, DecodeError> {
        let mut entries = std::mem::take(&mut self.spare);
        while !plain.is_empty() {
            let (tag, kind) = decode_key(&mut plain).map_err(|_| DecodeError::Corrupt)?;
            if (tag, kind) != (wire::ENTRIES_TAG, WireType::LengthDelimited) {
                skip_field(kind, tag, &mut plain, Default::default())
                    .map_err(|_| DecodeError::Corrupt)?;
            } else if entries.len() == MAX_FRAME_ENTRIES {
                return Err(DecodeError::TooLarge("a frame has over 262,144 entries"));
            } else {
                let length =
                    decode_length_delimiter(&mut plain).map_err(|_| DecodeError::Corrupt)?;
                let bytes = plain.split_off(..length).ok_or(DecodeError::Corrupt)?;
                if length > MAX_ENTRY_BYTES {
                    return Err(DecodeError::TooLarge("an entry is over 1 MiB"));
                }
                // In place, since an entry is large to move.
                let entry = entries.push_mut(wire::Entry::default());
                entry.merge(bytes).map_err(|_| DecodeError::Corrupt)?;
                self.unpacked += bytes_in_lists(entry) as u64;
            }
            if self.unpacked > BASE_UNPACKED_BYTES + MAX_RATIO * self.packed {
                return Err(DecodeError::TooLarge("it unpacks to over 100 times its size"));
            }
        }
        Ok(entries)
    }

    /// A sum's stack is three cache misses away, so each is prefetched some entries ahead.
    fn prefetch(&self, next: &[wire::Entry]) {
        let number = |ahead: usize| match &next.get(ahead)?.body {
            Some(Body::Sum(sum)) => self.stack_numbers.get(sum.site.stack as usize),
            _ => None,
        };
        let stack = |ahead| self.stacks.get(*number(ahead)? as usize);
        number(36).into_iter().for_each(|index| prefetch(index));
        stack(24).into_iter().for_each(|(_, stack)| prefetch(stack));
        stack(12).into_iter().for_each(|(_, stack)| stack.prefetch());
    }

    fn decode(&mut self, body: Body, records: &mut Vec<Record>) -> Option<()> {
        match body {
            Body::Segment(segment) => {
                if self.stacks.is_empty() {
                    self.texts = vec!["".into()];
                    self.stacks = vec![Default::default()];
                }
                self.text_numbers = vec![0];
                self.stack_numbers = vec![0];
                records.push(Record::Segment(segment));
            }
            // Its index would be lost as the first segment starts.
            Body::Text(_) if self.text_numbers.is_empty() => return None,
            Body::Text(text) => self.define_text(text.into()),
            Body::Stack(stack) => self.define_stack(&stack)?,
            Body::Process(process) => records.push(Record::Process(*process)),
            Body::Thread(thread) => records.push(Record::Thread(thread)),
            Body::Device(device) => records.push(Record::Device(*device)),
            Body::Note(note) => records.push(Record::Note(note)),
            Body::Pause(pause) => records.push(Record::Pause(pause)),
            Body::DeviceReading(reading) => records.push(Record::DeviceReading(reading)),
            Body::ProcessReading(reading) => records.push(Record::ProcessReading(reading)),
            Body::Loss(loss) => records.push(Record::Loss(loss)),
            Body::Checkpoint(checkpoint) => records.push(Record::Checkpoint(checkpoint)),
            Body::Free(free) => records.push(Record::Free(free)),
            Body::Source(source) => records.push(Record::Source(source)),
            Body::Curve(curve) => records.push(Record::Curve(curve)),
            Body::Hole(hole) => records.push(Record::Hole(hole)),
            Body::Operation(wire::Operation { site, what }) => {
                records.extend(
                    self.site(&site)?.map(|site| Record::Operation(WithSite { site, what })),
                );
            }
            Body::Context(wire::Context { site, what }) => {
                records
                    .extend(self.site(&site)?.map(|site| Record::Context(WithSite { site, what })));
            }
            Body::Allocation(wire::Allocation { site, what }) => {
                records.extend(
                    self.site(&site)?.map(|site| Record::Allocation(WithSite { site, what })),
                );
            }
            Body::TensorGroup(wire::TensorGroup { site, what }) => {
                records.extend(
                    self.site(&site)?.map(|site| Record::TensorGroup(WithSite { site, what })),
                );
            }
            Body::TensorFailure(wire::TensorFailure { site, what }) => {
                records.extend(
                    self.site(&site)?.map(|site| Record::TensorFailure(WithSite { site, what })),
                );
            }
            Body::TensorTotals(totals) => records.push(Record::TensorTotals(totals)),
            Body::StepMarks(marks) => records.push(Record::StepMarks(marks)),
            Body::Sum(wire::Sum { site, first, spread, count, duration, weight, detail }) => {
                let detail = detail.unwrap_or_default();
                let last = first.saturating_add(spread);
                let weight = weight.unwrap_or(1.0);
                let sum =
                    |site| Record::Sum(Sum { site, detail, first, last, count, duration, weight });
                records.extend(self.site(&site)?.map(sum));
            }
            Body::Wait(wire::Wait { site, start, duration }) => {
                let end = duration.map(|duration| start.saturating_add(duration));
                let wait = |site| Record::Wait(Wait { site, start, end });
                records.extend(self.site(&site)?.map(wait));
            }
        }
        Some(())
    }

    fn define_text(&mut self, text: Arc<str>) {
        let index = self.text_indices.entry(text).or_insert_with_key(|text| {
            self.texts.push(text.clone());
            self.texts.len() as u32 - 1
        });
        self.text_numbers.push(*index);
    }

    fn define_stack(&mut self, stack: &wire::Stack) -> Option<()> {
        let caller = *self.stack_numbers.get(stack.caller as usize)?;
        let text = |number: u32| self.text_numbers.get(number as usize).copied();
        let kind: FrameKind = stack.kind.try_into().unwrap_or_default();
        let key =
            [caller, text(stack.name)?, text(stack.file)?, kind as u32, stack.line, stack.folders];
        let known = match self.stacks.get(caller as usize + 1) {
            Some((next, _)) if *next == key => Some(caller + 1),
            Some(_) => self.stack_indices.get(&key).copied(),
            None => None,
        };
        let index = known.or_else(|| self.make_stack(key, kind))?;
        self.stack_numbers.push(index);
        Some(())
    }

    fn make_stack(&mut self, key: StackKey, kind: FrameKind) -> Option<u32> {
        let [caller, name, file, _, line, folders] = key;
        let [name, file] = [name, file].map(|index| self.texts[index as usize].clone());
        let outer =
            Some(&self.stacks[caller as usize].1).filter(|stack| stack.depth() < MAX_DEPTH)?;
        let index = u32::try_from(self.stacks.len()).ok()?;
        self.stacks
            .push((key, outer.push(Frame { kind, name, file, line, folders: folders as u8 })));
        if index != caller + 1 {
            self.stack_indices.insert(key, index);
        }
        Some(index)
    }

    /// `None` for a stack that was never defined, `Some(None)` for a later gpuprof's activity.
    fn site(&self, site: &wire::Site) -> Option<Option<Site>> {
        let stack = self.stacks[*self.stack_numbers.get(site.stack as usize)? as usize].1.clone();
        let activity = site.activity.try_into().ok();
        Some(activity.map(|activity| Site { thread: site.thread, stack, activity }))
    }
}

/// The memory that an entry's lists take, even if each of their items is empty.
fn bytes_in_lists(entry: &wire::Entry) -> usize {
    match &entry.body {
        Some(Body::Source(source)) => size_of_val(&*source.lines),
        Some(Body::Process(process)) => size_of_val(&*process.command),
        Some(Body::Curve(curve)) => size_of_val(&*curve.peaks),
        Some(Body::Device(device)) => size_of_val(&*device.gaps),
        Some(Body::StepMarks(marks)) => marks.bytes(),
        _ => 0,
    }
}
