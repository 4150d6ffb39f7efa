//! What is known of NVIDIA's user-space driver and its ioctls.

mod arguments;
mod errors;
mod functions;
pub mod ioctl_structs;
mod ioctls;
mod kernel_names;
mod launch_sites;
mod library;
pub mod probe_site;
mod signature;
mod stubs;
#[cfg(test)]
mod tests;
mod waiting;

pub use arguments::{Arguments, End, Pointee, uuid};
pub use errors::{NOT_READY, error_name};
pub use functions::{Export, Frequency, Role};
pub use ioctls::ioctl_name;
pub use kernel_names::kernel_frame;
pub use library::{find_driver, is_driver, probe_sites};
pub use stubs::{LaunchStack, Stubs, unnamed};
pub use waiting::{
    Backlog, FULL_QUEUE, SLOW_CALL_TIME, Waits, is_staged_upload, longest_copy_time,
};
