//! Reads a job's files and memory where root may not, and where any call may hang.
//!
//! FUSE refuses everyone but the user who mounted it, NFS may squash root, and both can stop answering. A thread
//! that waits for FUSE cannot be killed, and would keep gpuprof from exiting. So on such file
//! systems the recorder holds only `O_PATH` descriptors, and a helper process that has the job's
//! rights does the rest.

mod block_cache;
mod deadline;
mod file;
mod helper;
mod mounts;
mod opener;
mod pool;
mod protocol;
mod rights;
mod server;
mod subprocess;
mod syscalls;

pub use deadline::{
    NO_ANSWER, ask_process, if_answered, read_memory_file, stuck_processes, take_newly_stuck,
};
pub use file::JobFile;
pub use mounts::{can_hang, is_local, served_as};
pub use opener::{Opener, find, open, open_own};
pub use pool::{helpers_cpu_time, is_helper};
pub use rights::{Owner, Rights};
pub use subprocess::Subprocess;
pub use syscalls::{FileStat, link_to, locate};
