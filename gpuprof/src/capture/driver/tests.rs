use bytemuck::Zeroable;
use gpuprof_common::events::{Call, Return};

use super::{CallEvent, Driver, EntryOutcome};
use crate::{
    capture::{
        processes::ThreadRef,
        sink::RecordBuffer,
        symbolize::{FullStack, PythonStack, ResolvedSample},
    },
    native::Task,
    probes::{LIBCUDA, Waits},
    recording::Activity,
};

/// Its ids are above the kernel's limit, so `/proc` knows nothing of it.
const THREAD: ThreadRef =
    ThreadRef { task: Task { pid: 1 << 23, tid: 1 << 23 }, key: 2, process_key: 1 };
const STREAM: u64 = 0x5000;
const SP: u64 = 0x9000;

fn enter(driver: &mut Driver, symbol: &str, arguments: &[u64], sp: u64) -> EntryOutcome {
    let mut raw = Call::zeroed();
    raw.arguments[..arguments.len()].copy_from_slice(arguments);
    raw.stack_event.registers.sp = sp;
    driver.called(CallEvent {
        thread: THREAD,
        time: 1,
        raw: &raw,
        export: LIBCUDA.export(symbol).unwrap(),
        sample: Some(&ResolvedSample::new(1, PythonStack::default(), FullStack::default())),
        last_skipped_launch: 0,
        launches_unseen_until: 0,
    })
}

fn call(driver: &mut Driver, symbol: &str, arguments: &[u64]) -> EntryOutcome {
    let entered = enter(driver, symbol, arguments, SP);
    driver.finish_call(THREAD, Some(0), 2, &mut RecordBuffer::default());
    entered
}

fn launch(driver: &mut Driver) -> (Activity, Waits) {
    match call(driver, "cuLaunchKernel", &[0x77, 1, 1, 1, 32, 1, 1, 0, STREAM]) {
        EntryOutcome::Listed(entry) => (entry.site.activity, entry.waits),
        _ => panic!("a launch is listed"),
    }
}

#[test]
fn a_launch_on_a_stream_that_is_being_captured_does_not_run() {
    let driver = &mut Driver::default();
    call(driver, "cuStreamBeginCapture_v2", &[STREAM]);
    assert!(driver.is_capturing());
    assert!(launch(driver) == (Activity::Captured, Waits::Never));
    call(driver, "cuStreamEndCapture", &[STREAM]);
    assert_eq!(launch(driver).0, Activity::Launch);
}

#[test]
fn a_launch_may_wait_until_the_queue_is_known_to_have_room() {
    let driver = &mut Driver::default();
    assert!(launch(driver).1 != Waits::Never);
    call(driver, "cuCtxSynchronize", &[]);
    assert!(launch(driver).1 == Waits::Never);
}

#[test]
fn a_call_with_no_special_role_keeps_its_status() {
    let driver = &mut Driver::default();
    assert!(matches!(enter(driver, "cuInit", &[], SP), EntryOutcome::Listed(_)));
    let detail = driver.finish_call(THREAD, Some(100), 2, &mut RecordBuffer::default());
    assert_eq!(detail.unwrap().status, 100);
}

#[test]
fn a_call_inside_another_is_part_of_it() {
    let driver = &mut Driver::default();
    enter(driver, "cuCtxSynchronize", &[], SP);
    let inner = enter(driver, "cuStreamSynchronize", &[STREAM], SP - 64);
    assert!(matches!(inner, EntryOutcome::Nested { .. }));
    let return_at = |sp| Return { sp, ..Zeroable::zeroed() };
    assert!(!driver.ends_open_call(THREAD.task, &return_at(SP - 56)));
    assert!(driver.ends_open_call(THREAD.task, &return_at(SP + 8)));
}
