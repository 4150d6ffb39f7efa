//! Reads one process's ring, and pairs each operation with its call by their correlation id.

use std::{cell::OnceCell, collections::VecDeque, sync::Arc};

use gpuprof_cupti::{
    messages::{Call, Device, Failure, Message, Operation, Text},
    ring::{LONGEST, Ring},
};
use rustc_hash::FxHashMap;

use super::{gpus::Identity, inference::CallTimes};
use crate::{
    capture::symbolize::Cache,
    clock::Clock,
    cuda,
    recording::{Frame, FrameKind, SECOND, Stack},
    text,
};

/// A bound on each of the tables here. An operation is never that many calls behind its own.
const MOST: usize = 1 << 17;
const MOST_TEXT_BYTES: usize = 256 << 20;
pub const MOST_DEVICES: u32 = 255;
/// Of a GPU's name, or of the reason for a failure.
const LONGEST_REMARK: usize = 1024;
/// Each call that no probe saw holds a copy of its function's name.
const LONGEST_FUNCTION: usize = 128;
/// The record of a call that blocks is written after its operation's, and may then be held back.
const WAIT_FOR_CALL: u64 = 10 * SECOND;

/// Times in it are the recording's.
#[derive(Default)]
pub struct Inbox {
    /// In the order of their arrival.
    pub paired: VecDeque<(Operation, Option<Call>)>,
    pub call_times: CallTimes,
    /// By CUDA's number.
    pub gpus: FxHashMap<u32, Identity>,
    pub failure: Option<String>,
    /// Whether names were left out, for lack of room.
    pub lacks_names: bool,
    /// The latest time that CUPTI has told of.
    pub newest: u64,
    calls: Cache<u32, Call>,
    /// By correlation id, with when the first of them arrived.
    unpaired: FxHashMap<u32, (u64, Vec<Operation>)>,
    unpaired_count: usize,
    /// Each with its frame as a kernel.
    texts: FxHashMap<u64, (Arc<str>, OnceCell<Frame>)>,
    text_bytes: usize,
    kernel_stacks: FxHashMap<(Stack, u64), Stack>,
}

impl Inbox {
    /// Returns whether that was all. What does not fit is left for later, or for the library to drop.
    pub fn fill(&mut self, ring: &Ring, clock: Clock) -> bool {
        let mut buffer = [0; LONGEST];
        let now = clock.now();
        let mut taken = 0;
        for _ in 0..MOST.saturating_sub(self.paired.len()) {
            let Some((kind, bytes)) = ring.read(&mut buffer) else { return true };
            self.take(kind, bytes, clock, now);
            // The job can keep the ring from ever being empty.
            taken += bytes.len();
            if taken > size_of::<Ring>() {
                break;
            }
        }
        false
    }

    fn take(&mut self, kind: u8, bytes: &[u8], clock: Clock, now: u64) -> Option<()> {
        // Setting the wall clock misplaces the records that CUPTI holds just then.
        let times = |start: u64, end: u64| {
            let own_end = clock.at_monotonic(end).min(now + SECOND);
            (own_end.saturating_sub(end.saturating_sub(start)), own_end)
        };
        match kind {
            Call::KIND => {
                let mut call = Call::parse(bytes)?.0;
                (call.start, call.end) = times(call.start, call.end);
                self.add_call(call);
            }
            Operation::KIND => {
                let mut operation = Operation::parse(bytes)?.0;
                (operation.start, operation.end) = times(operation.start, operation.end);
                self.add_operation(operation, now);
            }
            Text::KIND if self.text_bytes >= MOST_TEXT_BYTES => self.lacks_names = true,
            Text::KIND => {
                let (Text { id }, text) = Text::parse(bytes)?;
                self.texts.entry(id).or_insert_with(|| {
                    let text = text::from_bytes(text);
                    self.text_bytes += text.len() + 2 * size_of::<Frame>();
                    (text.into(), OnceCell::new())
                });
            }
            Device::KIND if self.gpus.len() <= MOST_DEVICES as usize => {
                let Device { id, name, uuid, instance_uuid } = Device::parse(bytes)?.0;
                let uuid = [instance_uuid, uuid].into_iter().find(|uuid| *uuid != [0; 16]);
                let name =
                    self.texts.get(&name).map(|name| text::cut(name.0.to_string(), LONGEST_REMARK));
                self.gpus.insert(
                    id as u32,
                    Identity { name, uuid: uuid.and_then(|bytes| cuda::uuid(&bytes)) },
                );
            }
            Failure::KIND => {
                self.failure =
                    Some(text::cut(text::from_bytes(Failure::parse(bytes)?.1), LONGEST_REMARK));
            }
            _ => {}
        }
        Some(())
    }

    fn add_call(&mut self, call: Call) {
        self.newest = self.newest.max(call.end);
        let is_launch = self.texts.get(&call.name).is_some_and(|name| name.0.contains("Launch"));
        self.call_times.add(call.thread, call.start, call.end, is_launch);
        if self.calls.len() >= MOST {
            self.calls.start_epoch();
        }
        self.calls.insert(call.correlation, call);
        if let Some((_, operations)) = self.unpaired.remove(&call.correlation) {
            self.unpaired_count -= operations.len();
            self.paired.extend(operations.into_iter().map(|operation| (operation, Some(call))));
        }
    }

    fn add_operation(&mut self, operation: Operation, now: u64) {
        self.newest = self.newest.max(operation.end);
        match self.calls.get(&operation.correlation) {
            None if operation.correlation != 0 && self.unpaired_count < MOST => {
                self.unpaired
                    .entry(operation.correlation)
                    .or_insert((now, Vec::new()))
                    .1
                    .push(operation);
                self.unpaired_count += 1;
            }
            call => self.paired.push_back((operation, call.copied())),
        }
    }

    /// Gives up on the calls that should have come by `time`.
    pub fn expire(&mut self, time: u64) {
        for (_, (_, operations)) in
            self.unpaired.extract_if(|_, waiting| waiting.0 + WAIT_FOR_CALL < time)
        {
            self.unpaired_count -= operations.len();
            self.paired.extend(operations.into_iter().map(|operation| (operation, None)));
        }
    }

    /// `caller` with the frame of the kernel of this name.
    pub fn with_kernel(&mut self, caller: Stack, name: u64) -> Stack {
        if self.kernel_stacks.len() >= MOST {
            self.kernel_stacks.clear();
        }
        let stack = self.kernel_stacks.entry((caller, name)).or_insert_with_key(|(caller, _)| {
            let named = self.texts.get(&name).filter(|(symbol, _)| !symbol.is_empty());
            let frame = named.and_then(|(symbol, frame)| {
                // A name can be far longer than its symbol.
                if frame.get().is_none() && self.text_bytes < MOST_TEXT_BYTES {
                    let made = frame.get_or_init(|| cuda::kernel_frame(symbol));
                    self.text_bytes += made.name.len() + made.file.len();
                }
                self.lacks_names |= frame.get().is_none();
                frame.get()
            });
            caller.push(frame.cloned().unwrap_or_else(|| cuda::unnamed(None)))
        });
        stack.clone()
    }

    /// Without the suffixes of its variants.
    pub fn function(&self, name: u64) -> Option<Frame> {
        let name = self.texts.get(&name)?.0.split('_').next().filter(|name| !name.is_empty())?;
        Some(Frame::named(FrameKind::Cuda, &name[..name.floor_char_boundary(LONGEST_FUNCTION)]))
    }
}
