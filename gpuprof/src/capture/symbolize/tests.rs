use bytemuck::Zeroable;
use gpuprof_common::events::{StackEvent, kind};

use super::*;
use crate::{
    capture::{processes::Processes, sink::RecordBuffer},
    native::Task,
    recording::{Activity, Frame, FrameKind, LossCause, Stack},
};

/// Above the kernel's limit, so `/proc` knows nothing of it.
const PID: u32 = 1 << 23;
const MAIN: Task = Task { pid: PID, tid: PID };
const SECOND_CALLER: Task = Task { pid: PID, tid: PID + 1 };
const NATIVE: Task = Task { pid: PID, tid: PID + 2 };

fn processes() -> Processes {
    let mut processes = Processes::default();
    for task in [MAIN, SECOND_CALLER, NATIVE] {
        processes.start_thread(task, "python".into(), false, 0, &mut RecordBuffer::default());
    }
    processes
}

fn in_backward(function: &str) -> ResolvedSample {
    let stack = Stack::default().push(Frame::named(FrameKind::Python, function));
    let python = PythonStack { stack, is_in_backward: true, ..PythonStack::default() };
    ResolvedSample::new(0, python, FullStack::default())
}

#[test]
fn a_stack_whose_frames_never_came_is_marked_as_lost() {
    let mut event = StackEvent { stack: 77, ..Zeroable::zeroed() };
    event.header.kind = kind::SAMPLE;
    let (sample, returns) = Symbolizer::default().resolve(processes().get(PID).unwrap(), &event, 5);
    assert_eq!(sample.python.damage, Some(LossCause::StackLost));
    assert_eq!(sample.full.damage, Some(LossCause::NativeNotCopied));
    assert!(sample.full.stack.frames().any(|frame| &*frame.name == "stack lost"));
    assert!(returns.is_none());
}

#[test]
fn a_native_threads_work_goes_to_the_one_idle_thread_that_is_in_backward() {
    let processes = processes();
    let process = processes.get(PID).unwrap();
    let mut passes = BackwardPasses::default();
    let mut see = |task, sample: &ResolvedSample, state, is_idle: bool| {
        let own_stack = || sample.python.stack.clone();
        passes.caller_of(process, task, sample, state, |_| is_idle, own_stack).cloned()
    };
    let asleep = ThreadState::Asleep(Activity::WaitingForLock);
    let native = ResolvedSample::new(0, PythonStack::default(), FullStack::default());
    let caller = in_backward("train");

    assert_eq!(see(MAIN, &caller, asleep, true), None);
    assert_eq!(see(NATIVE, &native, ThreadState::Running, true), None, "it has not used CUDA");
    assert_eq!(see(NATIVE, &native, ThreadState::DriverWork, false), None, "the caller runs");
    assert_eq!(see(NATIVE, &native, ThreadState::DriverWork, true), Some(caller.python.stack));
    assert_eq!(see(NATIVE, &native, asleep, true), None, "it may be out of work");
    see(SECOND_CALLER, &in_backward("evaluate"), asleep, true);
    assert_eq!(see(NATIVE, &native, ThreadState::DriverWork, true), None, "two have asked");
}
