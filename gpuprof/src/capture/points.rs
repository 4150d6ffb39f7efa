//! Finds the stacks of a point that the eBPF program has sent.

use bytemuck::Zeroable;
use gpuprof_common::{
    events::{Point, flag, kind},
    maps::{ReturnSlot, Returns},
};

use super::{
    job::Job,
    process::Process,
    stack_copies::StackCopy,
    stacks::PythonStack,
    timeline::{ResolvedSample, SkippedCall},
};
use crate::{
    cuda::LaunchStack,
    native::{self, NativeStack, Task},
};

impl Job {
    /// The point's process must be known.
    pub(super) fn moment(&mut self, point: &Point, time: u64) -> ResolvedSample {
        let mut moment = self.stacks_of(point, time);
        moment.cost = point.cost;
        let skipped = point.skipped;
        let is_inside = moment.full.driver_entry.is_some_and(|sp| sp as u32 == skipped.sp);
        moment.skipped_call = (skipped.time != 0 && is_inside).then(|| SkippedCall {
            start: self.clock.at_monotonic(skipped.time),
            stratum: skipped.stratum,
        });
        let task = Task { pid: point.header.pid, tid: point.header.tid };
        if self.runs_collector(task, point.collector)
            && matches!(point.header.kind, kind::SAMPLE | kind::PREEMPTED)
        {
            moment.mark_as_collection();
        }
        moment
    }

    fn stacks_of(&mut self, point: &Point, time: u64) -> ResolvedSample {
        let process = &self.processes[&point.header.pid];
        let python = self.stacks.python(point.stack);
        let has_copy = point.flags & flag::HAS_NATIVE_STACK != 0;
        let Some(mut copy) = has_copy.then(|| self.copies.take(&point.header)).flatten() else {
            let mut known = self.stacks.places.get(&point.place).map(|(full, _)| full.clone());
            if let Some(full) = known.as_mut().filter(|_| point.flags & flag::ASSUMED != 0) {
                full.stack = self.stacks.mark_as_assumed(&full.stack);
            }
            let full = known.unwrap_or_else(|| {
                self.stacks.merge(process, &python, &NativeStack::default(), std::iter::empty())
            });
            return ResolvedSample::new(time, python, full);
        };

        // Copies keep coming until the program hears of their place. Unwinding them would delay that.
        if let Some((full, returns)) = self.stacks.places.get(&point.place)
            && has_returns(&copy, point.registers.sp, returns)
        {
            self.bpf.iter_mut().for_each(|bpf| bpf.describe_place(point.place, *returns));
            return ResolvedSample::new(time, python, full.clone());
        }

        // Those of the interrupt that took the CPU away say nothing of the thread.
        if point.header.kind == kind::PREEMPTED && point.registers.syscall < 0 {
            copy.kernel.clear();
        }
        let native =
            native::unwind(&process.mappings, &point.registers, |address| copy.word(address));
        let mut full =
            self.stacks.merge(process, &python, &native, self.kernel.names(&copy.kernel));
        if point.header.kind == kind::CALL {
            let interpreter = process.runtime.as_ref().map(|runtime| runtime.file);
            full.kernel = Some(LaunchStack::new(&native.frames, interpreter).into());
        }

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
        ResolvedSample::new(time, python, full)
    }
}

fn has_returns(copy: &StackCopy, sp: u64, returns: &Returns) -> bool {
    returns.iter().take_while(|slot| slot.position != 0).all(|slot| {
        let word = copy.word(sp.wrapping_add(8 * u64::from(slot.position - 1)));
        word.is_some_and(|address| address as u16 == slot.low_bits)
    })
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
        let address = caller.return_slot?;
        let position = (address.checked_sub(sp)? / 8 + 1).try_into().ok()?;
        let slot = ReturnSlot { position, low_bits: copy.word(address)? as u16 };
        hidden.is_none_or(|runtime| runtime.file != file).then_some(slot)
    });
    let mut returns = Returns::zeroed();
    returns.iter_mut().zip(slots).for_each(|(entry, slot)| *entry = slot);
    returns
}
