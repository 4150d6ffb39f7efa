//! What is known of NVIDIA's driver, apart from its probed functions: errors, ioctls and kernel names.

mod driver;
mod errors;
pub mod ioctl_structs;
mod ioctls;
mod kernel_names;
mod launch_sites;
mod stubs;
#[cfg(test)]
mod tests;

pub use driver::{is_driver, uuid};
pub use errors::{NOT_READY, error_name};
pub use ioctls::ioctl_name;
pub use kernel_names::kernel_frame;
pub use stubs::{LaunchStack, Stubs, unnamed};
