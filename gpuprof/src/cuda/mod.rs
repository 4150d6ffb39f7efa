//! What is known of NVIDIA's user-space driver and its ioctls.

mod functions;
mod ioctls;
mod library;
mod probe_site;

pub use functions::{Function, Waits};
pub use ioctls::ioctl_name;
pub use library::{find_driver, is_driver, probe_sites};
