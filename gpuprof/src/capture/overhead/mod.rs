//! The stage that estimates what gpuprof costs each thread, and keeps that within the budget.
//!
//! The estimate comes from the eBPF program's own timing of stacks, from timed traps and system calls
//! of our own, and from constants for the timer and the ring. It leaves out colder caches, moving
//! probes, and other system calls. A loop of queries is not charged.
//!
//! Over budget, a thread has its launches, waits, small copies and memsets, ioctls and context switches
//! thinned. Never thinned are allocations, frees, contexts, name look-ups, graph launches, queries,
//! calls during a capture, the first event after a pause, and any call under `--kernel-times`. Seven
//! kinds of event can be thinned in a thread. Of two threads that share a slot, only the first can.
//! PyTorch's hooks are not thinned either, and those on tensors are outside the budget.

mod event_kind;
mod extrapolation;
mod plan;
mod thread_budget;
mod tracker;
mod windows;

pub use event_kind::Class;
pub use thread_budget::Policy;
pub use tracker::Overhead;
pub use windows::Edge;
