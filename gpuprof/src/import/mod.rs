//! Reads files into records: recordings, `torch.profiler` traces and folded stacks.

pub mod trace;
