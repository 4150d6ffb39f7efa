//! The reading end of the ring buffer.

use std::os::fd::{AsRawFd, RawFd};

use aya::maps::{MapData, RingBuf};
use gpuprof_common::{
    events::{Header, Ioctl, Mapped, NewCode, Point, StackHead, Task, kind},
    python::RawFrame,
};

pub enum Event<'a> {
    Sample(&'a Point),
    Blocked(&'a Point),
    Preempted(&'a Point),
    Resumed,
    Call(&'a Point),
    Return(&'a Point),
    Ioctl(&'a Ioctl),
    IoctlDone,
    Fork(&'a Task),
    Exec(&'a Task),
    ThreadExit(&'a Task),
    ProcessExit(&'a Task),
    Mapped(&'a Mapped),
    NewStack(&'a StackHead, &'a [RawFrame]),
    NewCode(&'a NewCode),
}

pub struct Events(pub(super) RingBuf<MapData>);

impl Events {
    /// Hands over the waiting events, up to the first from after `until`, a monotonic time.
    ///
    /// The bound keeps a job that sends faster than we read from holding up everything else.
    pub fn drain(&mut self, until: u64, mut handle: impl FnMut(&Header, Event<'_>)) {
        while let Some(record) = self.0.next() {
            let Some((header, event)) = decode(&record) else { continue };
            handle(header, event);
            if header.time > until {
                break;
            }
        }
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
        kind::SAMPLE => Event::Sample(view(record)?),
        kind::BLOCKED => Event::Blocked(view(record)?),
        kind::PREEMPTED => Event::Preempted(view(record)?),
        kind::RESUMED => Event::Resumed,
        kind::CALL => Event::Call(view(record)?),
        kind::RETURN => Event::Return(view(record)?),
        kind::IOCTL => Event::Ioctl(view(record)?),
        kind::IOCTL_DONE => Event::IoctlDone,
        kind::FORK => Event::Fork(view(record)?),
        kind::EXEC => Event::Exec(view(record)?),
        kind::THREAD_EXIT => Event::ThreadExit(view(record)?),
        kind::PROCESS_EXIT => Event::ProcessExit(view(record)?),
        kind::MAPPED => Event::Mapped(view(record)?),
        kind::NEW_CODE => Event::NewCode(view(record)?),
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
