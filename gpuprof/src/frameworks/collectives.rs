//! Recognises collective operations, and waits for other ranks, in a thread's stack.

use super::{
    functions::{ANY, Function, is_one_of},
    packages::library_path,
};
use crate::recording::{Activity, Collectives, FrameKind, Site, Stack};

const MODULES: [Function; 3] =
    [("horovod/", ANY), ("mpi4py/", ANY), ("torch/distributed/distributed_c10d.py", ANY)];
/// Prefixes of the operators that a trace shows for a collective's time on the host.
const OPERATORS: [&str; 3] = ["c10d::", "gloo:", "mpi:"];
/// The functions in which ranks first find each other.
const RENDEZVOUS: [&str; 4] =
    ["init_process_group", "new_group", "init_device_mesh", "next_rendezvous"];

/// Whether the thread waits for other ranks. `site` must still have its native frames, since under
/// DDP no Python frame tells that wait from the backward pass.
pub fn waits_for_ranks(site: &Site) -> bool {
    let is_waiting = match site.activity {
        // MPI spins while it waits.
        Activity::Running => site.stack.collectives() == Some(Collectives::Mpi),
        Activity::WaitingForLock | Activity::WaitingForStream | Activity::Sleeping => {
            site.stack.collectives().is_some()
        }
        _ => false,
    };
    // A thread with no Python frames is the library's own, and waits for work.
    is_waiting && site.stack.to_python_line().depth() > 0
}

/// Whether the stack is inside a function or an operator that runs a collective.
pub fn is_in_collective_call(stack: &Stack) -> bool {
    stack.frames().any(|frame| match frame.kind {
        FrameKind::Operator => OPERATORS.iter().any(|prefix| frame.name.starts_with(prefix)),
        _ => is_one_of(frame, &MODULES),
    })
}

pub fn is_in_rendezvous(stack: &Stack) -> bool {
    stack
        .frames()
        .any(|frame| RENDEZVOUS.contains(&&*frame.name) && library_path(&frame.file).is_some())
}
