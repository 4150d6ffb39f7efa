//! The reading end of the ring buffer.

use std::{
    os::fd::{AsRawFd, RawFd},
    time::{Duration, Instant},
};

use aya::maps::{MapData, RingBuf};
use gpuprof_common::{
    events::{
        Call, ContentsHead, Header, Ioctl, KernelStack, Mapped, NewCode, Return, StackEvent,
        StackHead, StackPage, Task, kind,
    },
    python::RawFrame,
};

/// Keeps a job that sends faster than we read from holding up a checkpoint, or Ctrl-C.
const LONGEST_DRAIN: Duration = Duration::from_millis(150);

/// An event that may change a thread's state.
pub enum Step<'a> {
    Sample(&'a StackEvent),
    LeftCpu(&'a StackEvent),
    Woken,
    Resumed,
    Signalled,
    Call(&'a Call),
    Return(&'a Return),
    Ioctl(&'a Ioctl),
    IoctlDone(&'a Return),
}

pub enum Event<'a> {
    Step(Step<'a>),
    Fork(&'a Task),
    Exec(&'a Task),
    ThreadExit(&'a Task),
    ProcessExit(&'a Task),
    Mapped(&'a Mapped),
    NewStack(&'a StackHead, &'a [RawFrame]),
    NewCode(&'a NewCode),
    Contents(&'a ContentsHead, &'a [u8]),
    StackPage(&'a StackPage),
    KernelStack(&'a KernelStack),
}

pub struct Events(pub(super) RingBuf<MapData>);

impl Events {
    /// Hands over the events up to `until`, a monotonic time, and returns the time that it got to.
    pub fn drain(&mut self, until: u64, mut handle: impl FnMut(&Header, Event<'_>)) -> u64 {
        let started = Instant::now();
        let mut handled = 0u32;
        while let Some(record) = self.0.next() {
            let Some((header, event)) = decode(&record) else { continue };
            handle(header, event);
            // The parts of a native stack have no time.
            handled += u32::from(header.time != 0);
            let is_late = || {
                header.time != 0 && handled.is_multiple_of(16) && started.elapsed() > LONGEST_DRAIN
            };
            if header.time > until || is_late() {
                return header.time;
            }
        }
        until
    }
}

impl AsRawFd for Events {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

fn decode(record: &[u8]) -> Option<(&Header, Event<'_>)> {
    let header: &Header = view(record)?;
    let event = match header.kind {
        kind::SAMPLE => Event::Step(Step::Sample(view(record)?)),
        kind::BLOCKED | kind::PREEMPTED => Event::Step(Step::LeftCpu(view(record)?)),
        kind::WOKEN => Event::Step(Step::Woken),
        kind::RESUMED => Event::Step(Step::Resumed),
        kind::SIGNALLED => Event::Step(Step::Signalled),
        kind::CALL => Event::Step(Step::Call(view(record)?)),
        kind::RETURN => Event::Step(Step::Return(view(record)?)),
        kind::IOCTL => Event::Step(Step::Ioctl(view(record)?)),
        kind::IOCTL_DONE => Event::Step(Step::IoctlDone(view(record)?)),
        kind::STACK_PAGE => Event::StackPage(view(record)?),
        kind::KERNEL_STACK => Event::KernelStack(view(record)?),
        kind::FORK => Event::Fork(view(record)?),
        kind::EXEC => Event::Exec(view(record)?),
        kind::THREAD_EXIT => Event::ThreadExit(view(record)?),
        kind::PROCESS_EXIT => Event::ProcessExit(view(record)?),
        kind::MAPPED => Event::Mapped(view(record)?),
        kind::NEW_CODE => Event::NewCode(view(record)?),
        kind::CONTENTS => Event::Contents(view(record)?, record.get(size_of::<ContentsHead>()..)?),
        kind::NEW_STACK => {
            let frames = bytemuck::try_cast_slice(record.get(size_of::<StackHead>()..)?).ok()?;
            Event::NewStack(view(record)?, frames)
        }
        _ => return None,
    };
    Some((header, event))
}

fn view<T: bytemuck::Pod>(record: &[u8]) -> Option<&T> {
    bytemuck::try_from_bytes(record.get(..size_of::<T>())?).ok()
}
