//! Turns CUPTI's records into messages.

use super::{c, search::contains, session::Session};
use crate::{
    abi::{self, kind},
    messages::{Call, Device, Message, Operation, Text},
    ring::to_word,
};

/// Calls with these in their names queue no work, and are most of all calls.
const PASSIVE: [&[u8]; 9] = [
    b"Get",
    b"Query",
    b"Peek",
    b"Event",
    b"Current",
    b"SetDevice",
    b"Capturing",
    b"Configuration",
    b"Occupancy",
];
/// In nanoseconds. A passive call that takes longer is sent, since it shows where its thread was.
const SLOW_PASSIVE_CALL: u64 = 100_000;

#[derive(Clone, Copy)]
struct Function {
    /// Zero until its name has been sent.
    name: u64,
    is_passive: bool,
}

pub static SENT_TEXTS: c::Mutex<SentTexts> = c::Mutex::new(SentTexts::EMPTY);

/// The texts that have been sent to the agent. One that is evicted is only sent again.
pub struct SentTexts {
    texts: [u64; 1 << 13],
    /// By domain and number.
    functions: [[Function; 1 << 10]; 2],
    last_delivery: u64,
}

impl SentTexts {
    pub const EMPTY: Self = Self {
        texts: [0; _],
        functions: [[Function { name: 0, is_passive: false }; _]; _],
        last_delivery: 0,
    };
}

pub struct Translator<'a> {
    session: &'a Session,
    sent: &'a mut SentTexts,
    clock_offset: u64,
}

impl<'a> Translator<'a> {
    pub fn new(session: &'a Session, sent: &'a mut SentTexts) -> Self {
        Self { session, sent, clock_offset: session.cupti.clock_offset() }
    }

    /// # Safety
    ///
    /// CUPTI must have filled `length` bytes of `buffer`.
    pub unsafe fn send_all(&mut self, buffer: *mut u8, length: usize) {
        let Session { cupti, ring, .. } = self.session;
        let mut record = core::ptr::null();
        // SAFETY: CUPTI steps through its own records.
        while length > 0 && unsafe { (cupti.next_record)(buffer, length, &mut record) } == 0 {
            // SAFETY: it has just found one.
            unsafe { self.send(record) };
        }
        let mut dropped = 0;
        let now = c::monotonic();
        let since = core::mem::replace(&mut self.sent.last_delivery, now);
        if (cupti.dropped)(0, 0, &mut dropped) == 0 && dropped > 0 {
            ring.count_dropped(dropped as u64, since, now);
        }
    }

    /// # Safety
    ///
    /// `record` must be one of CUPTI's.
    unsafe fn send(&mut self, record: *const u32) {
        // SAFETY: a record starts with its kind, which says what it is. Its names are C strings.
        unsafe {
            match *record {
                kind::KERNEL => {
                    let abi::Kernel {
                        start,
                        end,
                        device,
                        stream,
                        grid,
                        block,
                        correlation,
                        name,
                        ..
                    } = record.cast::<abi::Kernel>().read_unaligned();
                    let name = self.text(c::bytes_at(name));
                    let kind = kind::KERNEL as u8;
                    let rest = Operation { name, grid, block, kind, ..Operation::default() };
                    self.operation(Operation { start, end, device, stream, correlation, ..rest });
                }
                kind::COPY | kind::MEMSET => {
                    self.operation(transfer(*record, &record.cast::<abi::Copy>().read_unaligned()));
                }
                kind::PEER_COPY => {
                    let correlation = record.cast::<abi::PeerCopy>().read_unaligned().correlation;
                    let copy = transfer(kind::COPY, &record.cast::<abi::Copy>().read_unaligned());
                    self.operation(Operation { correlation, ..copy });
                }
                kind::DRIVER_CALL => {
                    self.call(abi::DRIVER_DOMAIN, &record.cast::<abi::Call>().read_unaligned())
                }
                kind::RUNTIME_CALL => {
                    self.call(abi::RUNTIME_DOMAIN, &record.cast::<abi::Call>().read_unaligned())
                }
                kind::DEVICE => {
                    let device = record.cast::<abi::Device>().read_unaligned();
                    self.device(&device, c::bytes_at(device.name));
                }
                _ => {}
            }
        }
    }

    fn operation(&self, operation: Operation) {
        let Operation { start, end, .. } = operation;
        if start == 0 || end < start {
            return self.write(&Operation { start: 0, end: 0, ..operation }, None);
        }
        let [start, end] = [start, end].map(|time| time.wrapping_add(self.clock_offset));
        self.write(&Operation { start, end, ..operation }, Some((start, end)));
    }

    fn call(&mut self, domain: u32, call: &abi::Call) {
        let &abi::Call { start, end, thread, correlation, .. } = call;
        let Function { name, is_passive } = self.function(domain, call.function);
        if start != 0 && end >= start && !(is_passive && end - start < SLOW_PASSIVE_CALL) {
            let [start, end] = [start, end].map(|time| time.wrapping_add(self.clock_offset));
            self.write(&Call { name, start, end, thread, correlation }, None);
        }
    }

    fn device(&mut self, device: &abi::Device, name: &[u8]) {
        if device.is_visible != 0 {
            let instance_uuid =
                if device.is_partitioned != 0 { device.instance_uuid } else { [0; 16] };
            let id = device.id.into();
            let name = self.text(name);
            self.write(&Device { id, name, uuid: device.uuid, instance_uuid }, None);
        }
    }

    /// `busy` is the time that the GPU would seem idle without it.
    fn write(&self, message: &impl Message, busy: Option<(u64, u64)>) {
        if !self.session.ring.write(message, &[]) {
            let (start, end) = busy.unwrap_or((u64::MAX, 0));
            self.session.ring.count_dropped(1, start, end);
        }
    }

    fn function(&mut self, domain: u32, number: u32) -> Function {
        let table = usize::from(domain == abi::RUNTIME_DOMAIN);
        let index = number as usize;
        if let Some(&known) = self.sent.functions[table].get(index).filter(|known| known.name != 0)
        {
            return known;
        }
        let name = self.session.cupti.name_of_function(domain, number);
        let is_passive = PASSIVE.iter().any(|part| contains(name, part).is_some());
        let function = Function { name: self.text(name), is_passive };
        if let Some(slot) = self.sent.functions[table].get_mut(index) {
            *slot = function;
        }
        function
    }

    /// Its number, or zero if it could not be sent. An address would not do: CUPTI may reuse one.
    fn text(&mut self, text: &[u8]) -> u64 {
        let mix = |hash: u64, word: u64| {
            let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
            product as u64 ^ (product >> 64) as u64
        };
        let id = text.chunks(8).map(to_word).fold(mix(1, !(text.len() as u64)), mix).max(1);
        let slot = &mut self.sent.texts[id as usize % (1 << 13)];
        if *slot != id && !self.session.ring.write(&Text { id }, text) {
            return 0;
        }
        *slot = id;
        id
    }
}

fn transfer(kind: u32, copy: &abi::Copy) -> Operation {
    let &abi::Copy { bytes, start, end, device, stream, correlation, .. } = copy;
    let &abi::Copy { direction, source, destination, .. } = copy;
    let rest =
        Operation { kind: kind as u8, direction, source, destination, ..Operation::default() };
    Operation { bytes, start, end, device, stream, correlation, ..rest }
}
