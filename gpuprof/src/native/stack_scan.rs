//! Finds the callers of JIT-compiled or handwritten code, where oneDNN and MKL spend their time.
//!
//! Such code has no unwind tables. So this scans the stack for the nearest word that points just
//! after a call, and from which the tables lead to the start of the thread.

use super::{
    Mappings,
    code::{CallKind, IS_ARM64, strip_signature},
    unwind_tables::FrameState,
    walk::{NativeFrame, locate, walk},
};

/// How far above a frame with no unwind table its caller is searched for, and with how many tries.
const MAX_SCANNED_BYTES: u64 = 64 << 10;
const MAX_TRIES: usize = if IS_ARM64 { 256 } else { 64 };
/// On x86-64, a function saves its caller's frame pointer this many words below its return address,
/// at most.
const SAVED_REGISTERS: u64 = 7;
/// On arm64, it saves this many pairs of registers above it, at most.
const SAVED_PAIRS: u64 = 6;
const MAX_STACK_BYTES: u64 = 8 << 20;

pub fn callers(
    mappings: &Mappings,
    frame: FrameState,
    has_file: bool,
    read: &mut impl FnMut(u64) -> Option<u64>,
) -> Option<Vec<NativeFrame>> {
    let mut scan = Scan { mappings, read, tries: 0 };
    if IS_ARM64 && let Some(callers) = scan.by_registers(frame) {
        return Some(callers);
    }
    for slot in (frame.sp..frame.sp.saturating_add(MAX_SCANNED_BYTES)).step_by(8) {
        let ip = strip_signature((scan.read)(slot).filter(|_| scan.tries < MAX_TRIES)?);
        let call = scan.call_before(ip);
        // Code that has no file can only be called through a pointer.
        if call.is_none() || call == Some(CallKind::Direct) && !has_file {
            continue;
        }
        let found = match IS_ARM64 {
            true => scan.by_frame_record(slot.wrapping_sub(8)),
            false => scan.by_pushed_address(ip, slot, frame.bp),
        };
        if found.is_some() {
            return found;
        }
    }
    None
}

struct Scan<'a, R> {
    mappings: &'a Mappings,
    read: &'a mut R,
    tries: usize,
}

impl<R: FnMut(u64) -> Option<u64>> Scan<'_, R> {
    fn call_before(&self, ip: u64) -> Option<CallKind> {
        locate(self.mappings, ip).and_then(|(module, linked)| module.call_before(linked))
    }

    fn try_walk(&mut self, caller: FrameState) -> Option<Vec<NativeFrame>> {
        self.tries += 1;
        let (callers, _) = walk(self.mappings, caller, self.read);
        callers.is_whole.then_some(callers.frames)
    }

    /// On x86-64 the slot gives the caller's stack pointer, and its frame pointer must be guessed.
    fn by_pushed_address(
        &mut self,
        ip: u64,
        slot: u64,
        bp: Option<u64>,
    ) -> Option<Vec<NativeFrame>> {
        let below =
            (1..=SAVED_REGISTERS).filter_map(|words| (self.read)(slot.checked_sub(8 * words)?));
        let saved =
            Vec::from_iter(below.filter(|&word| word > slot && word - slot < MAX_STACK_BYTES));
        let mut choices = [bp].into_iter().chain(saved.into_iter().map(Some));
        choices.find_map(|bp| self.try_walk(FrameState::after_call(ip, slot + 8, bp, Some(slot))))
    }

    /// On arm64, code that calls nothing leaves its return address in the link register, and other
    /// code points its frame pointer at a frame record.
    fn by_registers(&mut self, frame: FrameState) -> Option<Vec<NativeFrame>> {
        let is_in_stack = |address: &u64| address.wrapping_sub(frame.sp) < MAX_STACK_BYTES;
        let record = frame.bp.filter(is_in_stack);
        let recorded =
            record.and_then(|record| (self.read)(record.wrapping_add(8))).map(strip_signature);
        let link = frame.link.map(strip_signature).filter(|&link| Some(link) != recorded);
        let in_link = link.filter(|&ip| self.call_before(ip).is_some()).and_then(|ip| {
            // It may have saved the frame pointer, and put that register to another use.
            let own = (0..2 * SAVED_PAIRS).map(|words| frame.sp.wrapping_add(8 * words));
            let saved = Vec::from_iter(own.filter_map(&mut *self.read).filter(is_in_stack));
            let mut choices = record.into_iter().chain(saved).map(Some).chain([None]);
            choices.find_map(|bp| {
                self.try_stack_pointers(FrameState::after_call(ip, frame.sp, bp, None))
            })
        });
        in_link.or_else(|| self.by_frame_record(record?))
    }

    /// A frame record is the caller's frame pointer, and then the return address.
    fn by_frame_record(&mut self, record: u64) -> Option<Vec<NativeFrame>> {
        let slot = record.checked_add(8)?;
        let ip = strip_signature((self.read)(slot)?);
        let sp = slot.checked_add(16)? & !15;
        let bp = (self.read)(record);
        self.try_stack_pointers(FrameState::after_call(ip, sp, bp, Some(slot)))
    }

    /// On arm64 a return address may be anywhere in its frame, so `caller.sp` is only a lower bound.
    fn try_stack_pointers(&mut self, caller: FrameState) -> Option<Vec<NativeFrame>> {
        self.call_before(caller.ip)?;
        let (module, linked) = locate(self.mappings, caller.ip.wrapping_sub(1))?;
        let deduced = caller.bp.and_then(|bp| module.unwind_tables()?.stack_pointer(linked, bp));
        let guessed = (0..=SAVED_PAIRS).map(|pairs| caller.sp.wrapping_add(16 * pairs));
        let mut choices = deduced.filter(|&sp| sp >= caller.sp).into_iter().chain(guessed);
        choices.find_map(|sp| self.try_walk(FrameState { sp, ..caller }))
    }
}
