//! Prepares the command that is to be launched.

use std::{ffi::OsString, process::Command};

use crate::capture::host::user;

/// What a job's environment needs for it to be measured.
pub type ExtraVariables = Vec<(OsString, OsString)>;

/// `command` as the invoking user's shell would run it.
pub fn as_shell_would(command: &[OsString], extra_variables: ExtraVariables) -> Command {
    let mut launch = Command::new(&command[0]);
    user::will_run(&mut launch);
    launch.args(&command[1..]).envs(extra_variables);
    launch
}
