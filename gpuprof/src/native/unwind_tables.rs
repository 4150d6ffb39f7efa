//! One file's unwind tables, and one step by them.
//!
//! framehop would do this, but evaluates no rule that reads memory. Those describe every function
//! that aligns its stack for AVX, and so PyTorch's kernels.

use std::cell::RefCell;

use gimli::{
    AArch64, BaseAddresses, CfaRule, EhFrame, EhFrameHdr, Encoding, EndianSlice, EvaluationResult,
    LittleEndian, Location, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
    Value, Vendor, X86_64,
};
use rustc_hash::FxHashMap;

use super::{
    Elf,
    code::{IS_ARM64, strip_signature},
};
use crate::access::JobFile;

const MAX_CACHED_ROWS: usize = 1 << 16;
/// The file is the job's, and an expression can loop.
const MAX_OPERATIONS: u32 = 256;
/// Each look-up runs through its function's FDE, and with no index through all before it.
const MAX_FDE_BYTES: usize = 256 << 10;
const MAX_UNINDEXED_BYTES: usize = 4 << 20;

const RETURN_ADDRESS: Register = if IS_ARM64 { AArch64::X30 } else { X86_64::RA };
const SP: Register = if IS_ARM64 { AArch64::SP } else { X86_64::RSP };
const BP: Register = if IS_ARM64 { AArch64::X29 } else { X86_64::RBP };
const BX: Register = if IS_ARM64 { AArch64::X19 } else { X86_64::RBX };

/// The registers that unwind rules use.
#[derive(Clone, Copy)]
pub struct FrameState {
    pub ip: u64,
    pub sp: u64,
    pub bp: Option<u64>,
    pub bx: Option<u64>,
    /// Only known in the innermost frame, on arm64.
    pub link: Option<u64>,
    /// Where on the stack `ip` was found.
    pub return_slot: Option<u64>,
    /// Whether `ip` is the next instruction to run, and not a return address.
    pub is_interrupted: bool,
}

pub enum Unwound {
    Caller(FrameState),
    /// The frame is the first of its thread.
    Outermost,
}

#[derive(Clone)]
struct Row {
    cfa: CfaRule<usize>,
    /// For `ip`, `bp` and `bx`.
    saved: [Option<RegisterRule<usize>>; 3],
    encoding: Encoding,
    is_signal_frame: bool,
}

pub struct UnwindTables {
    frames: Vec<u8>,
    index: Vec<u8>,
    bases: BaseAddresses,
    rows: RefCell<FxHashMap<u64, Option<Row>>>,
}

impl UnwindTables {
    pub fn read(file: &JobFile, elf: &Elf) -> Option<Self> {
        let frames = elf.section(".eh_frame")?;
        let index = elf.section(".eh_frame_hdr");
        let bases = BaseAddresses::default()
            .set_eh_frame(frames.addresses().start)
            .set_eh_frame_hdr(index.map_or(0, |index| index.addresses().start));
        let index = index.and_then(|index| index.read(file)).unwrap_or_default();
        Some(Self { frames: frames.read(file)?, index, bases, rows: RefCell::default() })
    }

    /// Steps out of the frame whose instruction is at the linked `address`.
    pub fn step(
        &self,
        address: u64,
        state: &FrameState,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Option<Unwound> {
        let mut rows = self.rows.borrow_mut();
        if rows.len() > MAX_CACHED_ROWS {
            rows.clear();
        }
        let row = rows.entry(address).or_insert_with(|| self.find_row(address)).as_ref()?;
        let [ip, bp, bx] = &row.saved;
        // On arm64, no rule means that it is still in the link register.
        if matches!(ip, Some(RegisterRule::Undefined)) || ip.is_none() && !IS_ARM64 {
            return Some(Unwound::Outermost);
        }
        let sp = match &row.cfa {
            CfaRule::RegisterAndOffset { register, offset } => {
                state.get(*register)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => self.evaluate(expression, row, None, state, read)?,
        };
        let mut restore = |rule: &Option<_>, unchanged| match rule {
            None | Some(RegisterRule::SameValue) => unchanged,
            Some(RegisterRule::Offset(offset)) => read(sp.wrapping_add_signed(*offset)),
            Some(RegisterRule::Register(register)) => state.get(*register),
            Some(RegisterRule::Expression(expression)) => {
                let place = self.evaluate(expression, row, Some(sp), state, read)?;
                read(place)
            }
            _ => None,
        };
        let return_slot = match ip {
            Some(RegisterRule::Offset(offset)) => Some(sp.wrapping_add_signed(*offset)),
            _ => None,
        };
        let ip = strip_signature(restore(ip, state.link)?);
        let caller = FrameState {
            bx: restore(bx, state.bx),
            is_interrupted: row.is_signal_frame,
            ..FrameState::after_call(ip, sp, restore(bp, state.bp), return_slot)
        };
        // On arm64 a frame may take no room, or lie within its caller's, as libffi's does.
        let is_progress = sp > state.sp || IS_ARM64 && sp == state.sp && ip != state.ip;
        is_progress.then_some(Unwound::Caller(caller))
    }

    /// The stack pointer at a linked address, if `bp` points to where its caller's was saved.
    pub fn stack_pointer(&self, address: u64, bp: u64) -> Option<u64> {
        let row = self.find_row(address)?;
        let (
            CfaRule::RegisterAndOffset { register: SP, offset },
            Some(RegisterRule::Offset(saved)),
        ) = (row.cfa, &row.saved[1])
        else {
            return None;
        };
        Some(bp.wrapping_sub(saved.wrapping_add(offset) as u64))
    }

    fn section(&self) -> EhFrame<EndianSlice<'_, LittleEndian>> {
        let mut section = EhFrame::new(&self.frames, LittleEndian);
        // Or it would refuse the functions that sign their return addresses.
        section.set_vendor(if IS_ARM64 { Vendor::AArch64 } else { Vendor::Default });
        section
    }

    fn find_row(&self, address: u64) -> Option<Row> {
        let section = self.section();
        let bases = &self.bases;
        let index = EhFrameHdr::new(&self.index, LittleEndian).parse(bases, 8).ok();
        let entry = match index.as_ref().and_then(|index| index.table()) {
            Some(table) => {
                table.fde_for_address(&section, bases, address, EhFrame::cie_from_offset)
            }
            None if self.frames.len() > MAX_UNINDEXED_BYTES => return None,
            None => section.fde_for_address(bases, address, EhFrame::cie_from_offset),
        };
        let entry = entry.ok()?;
        let mut context = UnwindContext::new();
        (entry.entry_len().max(entry.cie().entry_len()) <= MAX_FDE_BYTES).then_some(())?;
        let row = entry.unwind_info_for_address(&section, bases, &mut context, address).ok()?;
        Some(Row {
            cfa: row.cfa().clone(),
            saved: [RETURN_ADDRESS, BP, BX].map(|register| row.register(register)),
            encoding: entry.cie().encoding(),
            is_signal_frame: entry.is_signal_trampoline(),
        })
    }

    fn evaluate(
        &self,
        expression: &UnwindExpression<usize>,
        row: &Row,
        initial: Option<u64>,
        state: &FrameState,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Option<u64> {
        let mut evaluation = expression.get(&self.section()).ok()?.evaluation(row.encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        initial.into_iter().for_each(|value| evaluation.set_initial_value(value));
        let mut progress = evaluation.evaluate();
        loop {
            progress = match progress.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(state.get(register)?))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(read(address)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().last()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}

impl FrameState {
    /// The state of a caller, in which `ip` is a return address.
    pub fn after_call(ip: u64, sp: u64, bp: Option<u64>, return_slot: Option<u64>) -> Self {
        Self { ip, sp, bp, bx: None, link: None, return_slot, is_interrupted: false }
    }

    fn get(&self, register: Register) -> Option<u64> {
        match register {
            RETURN_ADDRESS if IS_ARM64 => self.link,
            RETURN_ADDRESS => Some(self.ip),
            SP => Some(self.sp),
            BP => self.bp,
            BX => self.bx,
            _ => None,
        }
    }
}
