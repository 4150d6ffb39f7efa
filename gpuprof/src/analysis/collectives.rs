//! Tells a thread that waits for other ranks from one that waits for anything else, or works.

use crate::{
    frameworks::library_path,
    recording::{Activity, Collectives, Frame, FrameKind, Site},
};

const MODULES: [&str; 3] = ["horovod/", "mpi4py/", "torch/distributed/distributed_c10d.py"];
/// How a trace names a collective's time on the host.
const OPERATORS: [&str; 3] = ["c10d::", "gloo:", "mpi:"];
/// Where ranks first find each other.
const MEETINGS: [&str; 4] =
    ["init_process_group", "new_group", "init_device_mesh", "next_rendezvous"];

/// What a thread is really doing. `site` must still have its native frames, since under DDP no Python
/// frame tells the wait from the backward pass.
pub fn true_activity(site: &Site) -> Activity {
    let is_waiting = match site.activity {
        // MPI spins while it waits.
        Activity::Running => site.stack.collectives() == Some(Collectives::Mpi),
        Activity::WaitingForLock | Activity::WaitingForStream | Activity::Sleeping => {
            site.stack.collectives().is_some()
        }
        _ => false,
    };
    // A thread with no Python frames is the library's own, and waits for work.
    let is_waiting = is_waiting && site.stack.to_python_line().depth() > 0;
    if is_waiting { Activity::WaitingForRanks } else { site.activity }
}

/// Whether this is a wait for other ranks, or is inside a function that makes one.
pub fn is_in_collective(site: &Site) -> bool {
    let is_module = |frame: &Frame| {
        frame.kind == FrameKind::Python
            && library_path(&frame.file)
                .is_some_and(|path| MODULES.iter().any(|it| path.starts_with(it)))
    };
    let is_operator = |frame: &Frame| {
        frame.kind == FrameKind::Operator && OPERATORS.iter().any(|it| frame.name.starts_with(it))
    };
    site.activity == Activity::WaitingForRanks
        || site.stack.frames().any(|it| is_module(it) || is_operator(it))
}

pub fn is_in_first_meeting(site: &Site) -> bool {
    site.stack.frames().any(|it| MEETINGS.contains(&&*it.name) && library_path(&it.file).is_some())
}
