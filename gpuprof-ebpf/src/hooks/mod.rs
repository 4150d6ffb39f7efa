//! The entry points, a file for each kind of hook.

mod calls;
mod lifecycle;
mod real_inode;
mod scheduler;
mod syscall;
mod timer;
