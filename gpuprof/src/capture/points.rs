//! Finds the stacks of a point that the eBPF program has sent.

use bytemuck::Zeroable;
use gpuprof_common::{
    events::{Point, flag, kind},
    maps::{ReturnSlot, Returns},
};

use super::{
    job::Job, process::Process, stack_copies::StackCopy, stacks::PythonStack, timeline::Moment,
};
use crate::native::{self, NativeStack};

impl Job {
    /// The point's process must be known.
    pub(super) fn moment(&mut self, point: &Point, time: u64) -> Moment {
        let (process, python) =
            (&self.processes[&point.header.pid], self.stacks.python(point.stack));
        let has_copy = point.flags & flag::HAS_NATIVE_STACK != 0;
        let Some(mut copy) = has_copy.then(|| self.copies.take(&point.header)).flatten() else {
            let known = self.stacks.places.get(&point.place).map(|(full, _)| full.clone());
            let full = known.unwrap_or_else(|| {
                self.stacks.merge(process, &python, &NativeStack::default(), std::iter::empty())
            });
            return Moment { time, python, full };
        };

        // Those of the interrupt that took the CPU away say nothing of the thread.
        if point.header.kind == kind::PREEMPTED && point.registers.syscall < 0 {
            copy.kernel.clear();
        }
        let native =
            native::unwind(&process.mappings, &point.registers, |address| copy.word(address));
        let full = self.stacks.merge(process, &python, &native, self.kernel.names(&copy.kernel));

        if let Some(bpf) = self.bpf.as_mut().filter(|_| point.place != 0) {
            // The first stack keeps the place: later events may already have been matched to it.
            let first = self.stacks.places.get(&point.place).map(|(_, returns)| *returns);
            let returns = first.unwrap_or_else(|| {
                let returns = returns_of(&native, &copy, point.registers.sp, process, &python);
                self.stacks.places.insert(point.place, (full.clone(), returns));
                returns
            });
            bpf.describe_place(point.place, returns);
        }
        Moment { time, python, full }
    }
}

/// The return addresses that lead to frames which will be shown.
fn returns_of(
    native: &NativeStack,
    copy: &StackCopy,
    sp: u64,
    process: &Process,
    python: &PythonStack,
) -> Returns {
    let hidden = process.runtime.as_ref().filter(|_| !python.groups.is_empty());
    let slots = native.frames.iter().skip(1).filter_map(|caller| {
        let file = caller.module.as_ref()?.id;
        let address = caller.stack.start.checked_sub(8)?;
        let position = (address.checked_sub(sp)? / 8 + 1).try_into().ok()?;
        let slot = ReturnSlot { position, low_bits: copy.word(address)? as u16 };
        hidden.is_none_or(|runtime| runtime.file != file).then_some(slot)
    });
    let mut returns = Returns::zeroed();
    returns.iter_mut().zip(slots).for_each(|(entry, slot)| *entry = slot);
    returns
}
