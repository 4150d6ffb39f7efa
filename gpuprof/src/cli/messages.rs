//! The parts that the commands' messages share.

use std::{io, path::Path, process::ExitCode};

use crate::{capture, problem::reason, text::shell_word};

pub fn report_error(error: anyhow::Error) -> ExitCode {
    say!("error: {error:#}");
    ExitCode::FAILURE
}

/// A path as it must be typed in a shell.
pub fn quoted(path: &Path) -> String {
    shell_word(&path.to_string_lossy())
}

/// Why a file could not be used. Under sudo it names the user whose rights were applied.
pub fn file_error(error: &io::Error) -> String {
    let reason = reason(error);
    match capture::invoker_name().filter(|_| error.kind() == io::ErrorKind::PermissionDenied) {
        Some(user) => format!("{reason} to {user}, who ran sudo (to act as root, unset SUDO_UID)"),
        None => reason,
    }
}
