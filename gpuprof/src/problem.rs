//! Errors that say what failed, why, and what to do about it.

use std::fmt;

/// A failure that the user can act on.
#[derive(Debug)]
pub struct Problem {
    what: String,
    pub cause: String,
    pub fix: String,
}

impl Problem {
    pub fn new(what: impl ToString, cause: impl ToString, fix: impl ToString) -> Self {
        Self { what: what.to_string(), cause: cause.to_string(), fix: fix.to_string() }
    }

    pub fn what_and_why(&self) -> String {
        format!("{} ({})", self.what, self.cause)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  cause: {}\n  try:   {}", self.what, self.cause, self.fix)
    }
}

impl std::error::Error for Problem {}

/// An operating system error in words, without its number.
pub fn reason(error: &std::io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().to_lowercase()
}

/// How to run the current command as root. sudo may not find gpuprof by its name.
pub fn through_sudo() -> String {
    format!("sudo {} ...", std::env::current_exe().unwrap_or("gpuprof".into()).display())
}

/// What would let us read another process.
pub fn right_to_read() -> String {
    match nix::unistd::geteuid().is_root() {
        true => "start the container with --cap-add SYS_PTRACE".into(),
        false => through_sudo(),
    }
}
