//! The pipeline's first stage. It loads the eBPF program, sets its probes, and gives its raw events.

mod btf;
mod events;
mod hook;
mod links;
mod multi_uprobe;
mod object;
mod own_code;
mod probe_overhead;
mod probed_files;
mod program;
mod real_inode;
mod refusal;
mod sampling;
#[cfg(target_arch = "x86_64")]
mod seccomp;
mod single_uprobe;
mod syscall;
#[cfg(test)]
mod tests;
mod uprobes;

pub use events::{Event, Events, Step};
pub use probe_overhead::ProbeOverhead;
pub use probed_files::ProbedFiles;
pub use program::Bpf;
pub use refusal::{is_kernel_too_old, kernel_release};
pub use sampling::{SamplingSlot, SamplingTable};
