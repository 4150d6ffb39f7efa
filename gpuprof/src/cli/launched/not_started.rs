//! Why a command could not be run.

use std::{env, ffi::OsStr, io, path::Path, process::ExitCode};

use crate::{
    capture::Shell,
    cli::messages::{file_error, quoted},
    problem::Problem,
};

/// Says why `program` could not be run, and returns the status for that.
pub fn not_started(program: &OsStr, error: &io::Error) -> ExitCode {
    let name = quoted(program.as_ref());
    let exists = || match program.as_encoded_bytes().contains(&b'/') {
        true => Path::new(program).exists(),
        false => env::split_paths(&Shell::get().variable("PATH").unwrap_or_default())
            .any(|folder| folder.join(program).is_file()),
    };
    let not_found = |fix: String| (127, "command not found".to_owned(), fix);
    let (status, cause, fix) = match error.kind() {
        io::ErrorKind::UnexpectedEof
        | io::ErrorKind::BrokenPipe
        | io::ErrorKind::ConnectionReset => (
            126,
            "gpuprof was stopped before it could start the command".into(),
            "run it again".into(),
        ),
        io::ErrorKind::NotFound if exists() => (
            127,
            "the interpreter that it names does not exist".into(),
            "correct its #! line".into(),
        ),
        io::ErrorKind::NotFound if name.parse::<u32>().is_ok() => {
            not_found(format!("gpuprof record -p {name}"))
        }
        io::ErrorKind::NotFound
            if env::var_os("SUDO_USER").is_some() && !Shell::get().is_restored =>
        {
            not_found("its full path; sudo has its own PATH".into())
        }
        io::ErrorKind::NotFound => not_found("check the name, or give its full path".into()),
        _ => (126, file_error(error), "chmod +x, or name its interpreter first".into()),
    };
    say!("error: {}", Problem::new(format!("cannot run {name}"), cause, fix));
    ExitCode::from(status)
}
