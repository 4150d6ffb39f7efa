//! Finds the callers of JIT-compiled or handwritten code, where oneDNN and MKL spend their time.
//!
//! It takes the nearest address that follows a call, and from which the tables lead to the start.

use super::{
    Mappings, NativeFrame,
    code::{CallKind, IS_ARM64, unsigned},
    tables::State,
    unwind::{locate, walk},
};

/// How far above a frame with no unwind table its caller is searched for, and with how many tries.
const SEARCHED_BYTES: u64 = 64 << 10;
const MAX_TRIES: usize = if IS_ARM64 { 256 } else { 64 };
/// On x86-64, a function saves its caller's frame pointer this many words below its return address,
/// at most.
const SAVED_REGISTERS: u64 = 7;
/// On arm64, it saves this many pairs of registers above it, at most.
const SAVED_PAIRS: u64 = 6;
const LARGEST_STACK: u64 = 8 << 20;

pub fn callers(
    mappings: &Mappings,
    stuck: State,
    has_file: bool,
    read: &mut impl FnMut(u64) -> Option<u64>,
) -> Option<Vec<NativeFrame>> {
    let mut search = Search { mappings, read, tries: 0 };
    if IS_ARM64 && let Some(callers) = search.by_registers(stuck) {
        return Some(callers);
    }
    for slot in (stuck.sp..stuck.sp.saturating_add(SEARCHED_BYTES)).step_by(8) {
        let ip = unsigned((search.read)(slot).filter(|_| search.tries < MAX_TRIES)?);
        let call = search.call_before(ip);
        // Code that has no file can only be called through a pointer.
        if call.is_none() || call == Some(CallKind::Direct) && !has_file {
            continue;
        }
        let found = match IS_ARM64 {
            true => search.by_record(slot.wrapping_sub(8)),
            false => search.by_pushed_address(ip, slot, stuck.bp),
        };
        if found.is_some() {
            return found;
        }
    }
    None
}

struct Search<'a, R> {
    mappings: &'a Mappings,
    read: &'a mut R,
    tries: usize,
}

impl<R: FnMut(u64) -> Option<u64>> Search<'_, R> {
    fn call_before(&self, ip: u64) -> Option<CallKind> {
        locate(self.mappings, ip).and_then(|(module, linked)| module.call_before(linked))
    }

    fn attempt(&mut self, caller: State) -> Option<Vec<NativeFrame>> {
        self.tries += 1;
        let (callers, _) = walk(self.mappings, caller, self.read);
        callers.is_whole.then_some(callers.frames)
    }

    /// On x86-64 the slot gives the caller's stack pointer, and its frame pointer is in doubt.
    fn by_pushed_address(
        &mut self,
        ip: u64,
        slot: u64,
        bp: Option<u64>,
    ) -> Option<Vec<NativeFrame>> {
        let below = (1..=SAVED_REGISTERS).filter_map(|it| (self.read)(slot.checked_sub(8 * it)?));
        let saved =
            Vec::from_iter(below.filter(|&word| word > slot && word - slot < LARGEST_STACK));
        let mut choices = [bp].into_iter().chain(saved.into_iter().map(Some));
        choices.find_map(|bp| self.attempt(State::returning(ip, slot + 8, bp, Some(slot))))
    }

    /// On arm64, code that calls nothing leaves its return address in the link register, and other
    /// code points its frame pointer at a record of it.
    fn by_registers(&mut self, stuck: State) -> Option<Vec<NativeFrame>> {
        let is_in_stack = |address: &u64| address.wrapping_sub(stuck.sp) < LARGEST_STACK;
        let record = stuck.bp.filter(is_in_stack);
        let recorded = record.and_then(|record| (self.read)(record.wrapping_add(8))).map(unsigned);
        let link = stuck.link.map(unsigned).filter(|&link| Some(link) != recorded);
        let in_link = link.filter(|&ip| self.call_before(ip).is_some()).and_then(|ip| {
            // It may have saved the frame pointer, and put that register to another use.
            let own = (0..2 * SAVED_PAIRS).map(|it| stuck.sp.wrapping_add(8 * it));
            let saved = Vec::from_iter(own.filter_map(&mut *self.read).filter(is_in_stack));
            let mut choices = record.into_iter().chain(saved).map(Some).chain([None]);
            choices.find_map(|bp| self.upwards(State::returning(ip, stuck.sp, bp, None)))
        });
        in_link.or_else(|| self.by_record(record?))
    }

    /// A record is the caller's frame pointer, and then the return address.
    fn by_record(&mut self, record: u64) -> Option<Vec<NativeFrame>> {
        let slot = record.checked_add(8)?;
        let ip = unsigned((self.read)(slot)?);
        let sp = slot.checked_add(16)? & !15;
        let bp = (self.read)(record);
        self.upwards(State::returning(ip, sp, bp, Some(slot)))
    }

    /// On arm64 a return address may be anywhere in its frame, so `caller.sp` is only a lower bound.
    fn upwards(&mut self, caller: State) -> Option<Vec<NativeFrame>> {
        self.call_before(caller.ip)?;
        let (module, linked) = locate(self.mappings, caller.ip.wrapping_sub(1))?;
        let deduced = caller.bp.and_then(|bp| module.tables()?.stack_pointer(linked, bp));
        let guessed = (0..=SAVED_PAIRS).map(|pairs| caller.sp.wrapping_add(16 * pairs));
        let mut choices = deduced.filter(|&sp| sp >= caller.sp).into_iter().chain(guessed);
        choices.find_map(|sp| self.attempt(State { sp, ..caller }))
    }
}
