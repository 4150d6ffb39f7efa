//! The PIDs here are above the kernel's limit, so `/proc` knows nothing of them.

use super::Processes;
use crate::{
    capture::sink::RecordBuffer,
    native::{Mapping, Task},
    recording::SECOND,
};

const PARENT: u32 = 1 << 23;
const CHILD: u32 = PARENT + 1;

fn with_parent(sink: &mut RecordBuffer) -> Processes {
    let mut processes = Processes::default();
    processes.start_thread(Task { pid: PARENT, tid: PARENT }, "python".into(), false, 0, sink);
    processes
}

fn library(path: &str) -> Mapping {
    let path = path.into();
    Mapping { start: 4096, end: 8192, offset: 0, inode: 1, path, is_deleted: false, module: None }
}

#[test]
fn a_fork_has_its_parents_command_and_driver() {
    let sink = &mut RecordBuffer::default();
    let mut processes = with_parent(sink);
    assert!(!processes.mapped(PARENT, library("libm.so.6"), 1, sink));
    assert!(processes.mapped(PARENT, library("libcuda.so.1"), 2, sink));
    assert!(!processes.mapped(PARENT, library("libcuda.so.1"), 3, sink));
    assert_eq!(processes.get(PARENT).unwrap().newly_mapped, [("libcuda", 2)]);

    let (parent_key, _) = processes.fork(PARENT, CHILD, 4, sink).unwrap();
    let child = &processes.get(CHILD).unwrap().record;
    assert_eq!((child.parent, child.has_driver, child.start), (parent_key, true, 4));
    assert_eq!(child.command, ["python"]);
}

#[test]
fn the_oldest_thread_stands_in_for_a_main_thread_that_has_ended() {
    let sink = &mut RecordBuffer::default();
    let mut processes = with_parent(sink);
    for tid in [PARENT + 9, PARENT + 5] {
        processes.start_thread(Task { pid: PARENT, tid }, "worker".into(), true, 1, sink);
    }
    processes.end_thread(Task { pid: PARENT, tid: PARENT }, 2, sink);
    assert_eq!(processes.get(PARENT).unwrap().handle, PARENT + 9);
}

#[test]
fn a_process_that_is_gone_is_given_up_only_once_its_last_events_can_have_been_read() {
    let mut processes = with_parent(&mut RecordBuffer::default());
    assert!(processes.find_vanished(5 * SECOND, SECOND).is_empty());
    assert!(processes.find_vanished(6 * SECOND, 5 * SECOND).is_empty());
    assert_eq!(processes.find_vanished(7 * SECOND, 6 * SECOND), [PARENT]);
}
