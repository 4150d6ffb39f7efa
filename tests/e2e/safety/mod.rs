//! Is the job left as it was, and does root do nothing more than record?

mod capabilities;
mod full_disk;
mod harmless;
mod login;
mod outputs;
mod signals;
mod sudo;
