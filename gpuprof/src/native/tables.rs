//! One file's unwind tables, and one step by them.
//!
//! framehop would do this, but evaluates no rule that reads memory. Those describe every function
//! that aligns its stack for AVX, and so PyTorch's kernels.

use std::{cell::RefCell, fs::File};

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, Encoding, EndianSlice, EvaluationResult,
    LittleEndian, Location, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
    Value, X86_64,
};
use rustc_hash::FxHashMap;

use super::Elf;

const MAX_CACHED_ROWS: usize = 1 << 16;
/// The file is the target's, and an expression can loop.
const MAX_OPERATIONS: u32 = 256;

/// The registers that compilers find frames by.
#[derive(Clone, Copy)]
pub struct State {
    pub ip: u64,
    pub sp: u64,
    pub bp: Option<u64>,
    pub bx: Option<u64>,
    /// Whether `ip` is the next instruction to run, and not a return address.
    pub is_interrupted: bool,
}

pub enum Outcome {
    Caller(State),
    /// The frame is the first of its thread.
    Start,
}

#[derive(Clone)]
struct Row {
    frame: CfaRule<usize>,
    /// For `ip`, `bp` and `bx`.
    saved: [Option<RegisterRule<usize>>; 3],
    encoding: Encoding,
    is_signal_frame: bool,
}

pub struct Tables {
    frames: Vec<u8>,
    index: Vec<u8>,
    bases: BaseAddresses,
    rows: RefCell<FxHashMap<u64, Option<Row>>>,
}

impl Tables {
    pub fn read(file: &File, elf: &Elf) -> Option<Self> {
        let (frames, index) = (elf.section(".eh_frame")?, elf.section(".eh_frame_hdr"));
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
        state: &State,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Option<Outcome> {
        let mut rows = self.rows.borrow_mut();
        if rows.len() > MAX_CACHED_ROWS {
            rows.clear();
        }
        let row = rows.entry(address).or_insert_with(|| self.find_row(address)).as_ref()?;
        let [ip, bp, bx] = &row.saved;
        if matches!(ip, None | Some(RegisterRule::Undefined)) {
            return Some(Outcome::Start);
        }
        let sp = match &row.frame {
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
        let (ip, bp, bx) = (restore(ip, None)?, restore(bp, state.bp), restore(bx, state.bx));
        (sp > state.sp).then_some(Outcome::Caller(State {
            ip,
            sp,
            bp,
            bx,
            is_interrupted: row.is_signal_frame,
        }))
    }

    fn section(&self) -> EhFrame<EndianSlice<'_, LittleEndian>> {
        EhFrame::new(&self.frames, LittleEndian)
    }

    fn find_row(&self, address: u64) -> Option<Row> {
        let (section, bases) = (self.section(), &self.bases);
        let index = EhFrameHdr::new(&self.index, LittleEndian).parse(bases, 8).ok();
        let entry = match index.as_ref().and_then(|index| index.table()) {
            Some(table) => {
                table.fde_for_address(&section, bases, address, EhFrame::cie_from_offset)
            }
            None => section.fde_for_address(bases, address, EhFrame::cie_from_offset),
        };
        let (entry, mut context) = (entry.ok()?, UnwindContext::new());
        let row = entry.unwind_info_for_address(&section, bases, &mut context, address).ok()?;
        Some(Row {
            frame: row.cfa().clone(),
            saved: [X86_64::RA, X86_64::RBP, X86_64::RBX].map(|register| row.register(register)),
            encoding: entry.cie().encoding(),
            is_signal_frame: entry.is_signal_trampoline(),
        })
    }

    fn evaluate(
        &self,
        expression: &UnwindExpression<usize>,
        row: &Row,
        initial: Option<u64>,
        state: &State,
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

impl State {
    fn get(&self, register: Register) -> Option<u64> {
        match register {
            X86_64::RA => Some(self.ip),
            X86_64::RSP => Some(self.sp),
            X86_64::RBP => self.bp,
            X86_64::RBX => self.bx,
            _ => None,
        }
    }
}
