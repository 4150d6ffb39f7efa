//! Makes a record of each operation, under the stack of its call.

use gpuprof_cupti::{
    abi::{direction, kind, memory},
    messages::{self, Call},
};

use super::{inbox::Inbox, inference, recent_calls::RecentCallsByThread};
use crate::recording::{
    Activity, Detail, Dimensions, Direction, Frame, FrameKind, HostMemory, Operation, Site, Stack,
    WithSite,
};

/// The thread's key and the stack of a call.
pub fn origin(call: &Call, histories: &mut RecentCallsByThread, inbox: &Inbox) -> (u32, Stack) {
    let mut history = histories.with_id(call.thread, call.start, call.end);
    let thread = history.as_ref().map_or(0, |history| history.thread);
    if let Some(stack) = history.as_mut().and_then(|history| history.claim(call.start, call.end)) {
        return (thread, stack);
    }

    let history = history.filter(|history| call.start >= history.horizon);
    let own =
        history.map(|history| inbox.call_times.guess(history, call.thread, (call.start, call.end)));
    let guess = own.filter(|stack| stack.depth() > 0);
    let guess = guess.or_else(|| inference::backward_caller(histories.iter(), call.start));
    let stack = match guess {
        Some(stack) => stack.push(Frame::named(FrameKind::Inferred, "sampled stack")),
        None => Stack::default().push(Frame::gap("no stack sampled")),
    };
    let stack =
        inbox.function(call.name).into_iter().fold(stack, |callers, frame| callers.push(frame));
    (thread, stack)
}

/// Its process and device are left for the caller to fill in.
pub fn record(
    operation: &messages::Operation,
    call: Option<&Call>,
    origin: Option<(u32, Stack)>,
    inbox: &mut Inbox,
) -> WithSite<Operation> {
    let no_launch = || (0, Stack::default().push(Frame::gap(Operation::NO_LAUNCH)));
    let (thread, stack) = origin.unwrap_or_else(no_launch);
    let bytes = Some(operation.bytes);
    let (activity, stack, detail) = match u32::from(operation.kind) {
        kind::COPY => (Activity::Copy, stack, Detail { bytes, ..direction_of(operation) }),
        kind::MEMSET => (Activity::Set, stack, Detail { bytes, ..Detail::default() }),
        _ => {
            let [grid, block] =
                [operation.grid, operation.block].map(|[x, y, z]| Some(Dimensions { x, y, z }));
            let stack = inbox.with_kernel(stack, operation.name);
            (Activity::Launch, stack, Detail { grid, block, ..Detail::default() })
        }
    };
    let &messages::Operation { start, end, stream, .. } = operation;
    let queued_for = call.map_or(0, |call| start.saturating_sub(call.end));
    let what = Operation {
        stream,
        start,
        duration: end - start,
        queued_for,
        detail,
        ..Operation::default()
    };
    WithSite { site: Site { thread, stack, activity }, what }
}

fn direction_of(copy: &messages::Operation) -> Detail {
    let direction = match copy.direction {
        direction::UNKNOWN => Direction::Unknown,
        direction::HOST_TO_DEVICE | direction::HOST_TO_ARRAY => Direction::HostToDevice,
        direction::DEVICE_TO_HOST | direction::ARRAY_TO_HOST => Direction::DeviceToHost,
        direction::HOST_TO_HOST => Direction::HostToHost,
        _ => Direction::DeviceToDevice,
    };
    let host = match [copy.source, copy.destination] {
        sides if sides.contains(&memory::PAGEABLE) => HostMemory::Pageable,
        sides if sides.contains(&memory::PINNED) => HostMemory::Pinned,
        _ => HostMemory::Unknown,
    };
    Detail { direction: direction.into(), host: host.into(), ..Detail::default() }
}
