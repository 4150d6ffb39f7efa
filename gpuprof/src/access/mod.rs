//! Reaches a job's files and memory where root may not, and where any call may hang.
//!
//! FUSE refuses all but its mounter, NFS may squash root, and both can stop answering. A thread
//! that waits for FUSE cannot be killed, and would keep gpuprof from ending. So on such file
//! systems the recorder holds only `O_PATH` descriptors, and a helper process that has the job's
//! rights does the rest.

mod blocks;
mod calls;
mod deadline;
mod file;
mod helper;
mod message;
mod mounts;
mod opener;
mod pool;
mod rights;
mod server;
mod subprocess;

pub use calls::{Facts, link_to, locate};
pub use deadline::{
    NO_ANSWER, ask_process, if_answered, read_memory_file, stuck_processes, take_newly_stuck,
};
pub use file::JobFile;
pub use mounts::{can_hang, is_local, served_as};
pub use opener::{Opener, find, open, open_own};
pub use pool::{helpers_cpu_time, is_helper};
pub use rights::{Owner, Rights};
pub use subprocess::Subprocess;
