//! What a thread or a process is for, and whether it has anything to do.
//!
//! The rows for Accelerate, DeepSpeed, joblib and gunicorn are not tested.

use super::{
    functions::{ANY, Function, is_function, is_one_of, python_frames},
    native::is_spinning,
};
use crate::recording::{Activity, Frame, Site, Stack};

/// What a helper thread or process is for. A thread that runs the job's own loop has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    LoaderWorker,
    PinMemory,
    /// A fork server, a resource tracker or the like, which serves the job's other processes.
    Service,
    /// It starts the job's ranks, and watches them.
    Launcher,
}

/// The functions that each role runs in.
const ROLES: [(Function, Role); 11] = [
    (("torch/utils/data/_utils/worker.py", "_worker_loop"), Role::LoaderWorker),
    (("torchdata/stateful_dataloader/worker.py", "_worker_loop"), Role::LoaderWorker),
    (("torch/utils/data/_utils/pin_memory.py", "_pin_memory_loop"), Role::PinMemory),
    (("multiprocessing/forkserver.py", "main"), Role::Service),
    (("multiprocessing/resource_tracker.py", "main"), Role::Service),
    (("joblib/externals/loky/backend/resource_tracker.py", "main"), Role::Service),
    (("torch/_inductor/compile_worker/subproc_pool.py", "main"), Role::Service),
    (("torch/distributed/launcher/api.py", "launch_agent"), Role::Launcher),
    (("accelerate/commands/launch.py", "launch_command"), Role::Launcher),
    (("deepspeed/launcher/launch.py", "main"), Role::Launcher),
    (("deepspeed/launcher/runner.py", "main"), Role::Launcher),
];

/// Why a thread is not working on the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdleReason {
    /// It is a helper with nothing to do.
    Idle,
    /// It waits for another thread or process to end.
    Joining,
    /// It waits for the result of work that it has handed out.
    AwaitingResult,
}

/// The functions that wait, and what a wait in each means.
const WAITS: [(Function, IdleReason); 32] = [
    (("torch/utils/data/_utils/worker.py", "_worker_loop"), IdleReason::Idle),
    (("torchdata/stateful_dataloader/worker.py", "_worker_loop"), IdleReason::Idle),
    (("torch/utils/data/_utils/pin_memory.py", "_pin_memory_loop"), IdleReason::Idle),
    (("torch/utils/data/_utils/pin_memory.py", "do_one_step"), IdleReason::Idle),
    (("torch/_inductor/compile_worker/subproc_pool.py", "_recv_msg"), IdleReason::Idle),
    (("torch/distributed/elastic/agent/server/api.py", "_invoke_run"), IdleReason::Idle),
    (("concurrent/futures/thread.py", "_worker"), IdleReason::Idle),
    (("concurrent/futures/process.py", "_process_worker"), IdleReason::Idle),
    (("joblib/externals/loky/process_executor.py", "_process_worker"), IdleReason::Idle),
    (("multiprocessing/pool.py", "worker"), IdleReason::Idle),
    (("multiprocess/pool.py", "worker"), IdleReason::Idle),
    (("multiprocessing/managers.py", "serve_forever"), IdleReason::Idle),
    (("multiprocessing/forkserver.py", "main"), IdleReason::Idle),
    (("multiprocessing/resource_tracker.py", "main"), IdleReason::Idle),
    (("joblib/externals/loky/backend/resource_tracker.py", "main"), IdleReason::Idle),
    (("threading.py", "join"), IdleReason::Joining),
    (("threading.py", "_shutdown"), IdleReason::Joining),
    (("multiprocessing/process.py", "join"), IdleReason::Joining),
    (("multiprocess/process.py", "join"), IdleReason::Joining),
    (("torch/multiprocessing/spawn.py", "join"), IdleReason::Joining),
    (("concurrent/futures/_base.py", "result"), IdleReason::AwaitingResult),
    (("concurrent/futures/_base.py", "wait"), IdleReason::AwaitingResult),
    (("concurrent/futures/_base.py", "as_completed"), IdleReason::AwaitingResult),
    (("multiprocessing/pool.py", "wait"), IdleReason::AwaitingResult),
    (("multiprocessing/pool.py", "next"), IdleReason::AwaitingResult),
    (("multiprocess/pool.py", "wait"), IdleReason::AwaitingResult),
    (("multiprocess/pool.py", "next"), IdleReason::AwaitingResult),
    (("joblib/parallel.py", "_retrieve"), IdleReason::AwaitingResult),
    (("subprocess.py", "_try_wait"), IdleReason::AwaitingResult),
    (("subprocess.py", "_wait"), IdleReason::AwaitingResult),
    (("subprocess.py", "_communicate"), IdleReason::AwaitingResult),
    (("subprocess.py", "communicate"), IdleReason::AwaitingResult),
];

/// These only wait on another function's behalf.
pub(super) const WAIT_PRIMITIVES: [Function; 14] = [
    ("<built-in>", ANY),
    ("selectors.py", ANY),
    ("socket.py", ANY),
    ("ssl.py", ANY),
    ("threading.py", ANY),
    ("queue.py", ANY),
    ("multiprocessing/connection.py", ANY),
    ("multiprocessing/popen_", ANY),
    ("multiprocessing/queues.py", ANY),
    ("multiprocessing/synchronize.py", ANY),
    ("multiprocess/connection.py", ANY),
    ("multiprocess/popen_", ANY),
    ("multiprocess/queues.py", ANY),
    ("multiprocess/synchronize.py", ANY),
];

/// A worker process's own stack starts here. The frames outside are its parent's, or its start-up.
const WORKER_ENTRIES: [Function; 4] = [
    ("multiprocessing/process.py", "_bootstrap"),
    ("multiprocess/process.py", "_bootstrap"),
    ("billiard/process.py", "_bootstrap"),
    ("gunicorn/workers/base.py", "init_process"),
];
/// Both sides of a fork run these.
const FORKS: [Function; 2] =
    [("multiprocessing/popen_fork.py", "_launch"), ("multiprocess/popen_fork.py", "_launch")];

impl Role {
    /// The role of a thread with this stack. Frames inherited through a fork must have been removed.
    pub fn of(stack: &Stack) -> Option<Self> {
        python_frames(stack).find_map(|frame| look_up(&ROLES, frame))
    }

    /// Whether it prepares batches for a DataLoader.
    pub fn loads_data(self) -> bool {
        matches!(self, Self::LoaderWorker | Self::PinMemory)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::LoaderWorker => "loader worker",
            Self::PinMemory => "pin-memory thread",
            Self::Service => "helper process",
            Self::Launcher => "launcher",
        }
    }
}

impl IdleReason {
    /// `None` while it works, or waits for anything else. A native thread that sleeps is a pool's,
    /// or autograd's, but a program's main thread need not have Python frames.
    pub fn of(site: &Site, is_main_thread: bool) -> Option<Self> {
        let is_native = site.stack.to_python_line().depth() == 0;
        let child = (site.activity == Activity::WaitingForChild).then_some(Self::AwaitingResult);
        match site.activity {
            _ if is_native && is_main_thread => child,
            activity if is_native => {
                (activity.is_blocked() || is_spinning(&site.stack)).then_some(Self::Idle)
            }
            activity if activity.is_blocked() || activity == Activity::Traced => {
                Self::asked_for(&site.stack).or(child)
            }
            _ => None,
        }
    }

    fn asked_for(stack: &Stack) -> Option<Self> {
        for frame in python_frames(stack) {
            match look_up(&WAITS, frame) {
                None if is_one_of(frame, &WAIT_PRIMITIVES) => {}
                rest => return rest,
            }
        }
        None
    }
}

fn look_up<T: Copy>(table: &[(Function, T)], frame: &Frame) -> Option<T> {
    table.iter().find(|(function, _)| is_function(frame, *function)).map(|&(_, value)| value)
}

pub fn is_worker_entry(frame: &Frame) -> bool {
    is_one_of(frame, &WORKER_ENTRIES)
}

pub fn is_fork(frame: &Frame) -> bool {
    is_one_of(frame, &FORKS)
}
