//! The line that shows a recording's progress, on a terminal only.

use std::{
    io::{Write, stderr},
    os::fd::AsFd,
};

use rustix::{process::getpgrp, termios};

const SAVE_TITLE: &str = "\x1b[22;2t";
const RESTORE_TITLE: &str = "\x1b[23;2t";

/// Whether this is a terminal, and we are the job that has it.
fn is_ours(terminal: impl AsFd) -> bool {
    termios::tcgetpgrp(terminal).is_ok_and(|foreground| foreground == getpgrp())
}

pub fn is_in_foreground() -> bool {
    std::fs::File::open("/dev/tty").is_ok_and(is_ours)
}

pub struct Progress {
    /// A launched job prints to the same terminal, and a line among its text would spoil that.
    uses_title: bool,
    is_shown: bool,
}

impl Progress {
    pub fn new(shares_terminal: bool) -> Self {
        Self { uses_title: shares_terminal, is_shown: false }
    }

    pub fn show(&mut self, status: &str) {
        if !is_ours(stderr()) {
            return;
        }
        let text = if self.uses_title {
            format!(
                "{}\x1b]2;gpuprof [{status}]\x1b\\",
                if self.is_shown { "" } else { SAVE_TITLE }
            )
        } else {
            let size = termios::tcgetwinsize(stderr()).ok().filter(|size| size.ws_col > 0);
            let width = size.map_or(80, |size| usize::from(size.ws_col)) - 1;
            format!("\r\x1b[K{:.width$}", format!("[{status}]"))
        };
        self.is_shown = true;
        let _ = stderr().write_all(text.as_bytes());
    }

    pub fn clear(&mut self) {
        if self.is_shown && is_ours(stderr()) {
            let text = if self.uses_title { RESTORE_TITLE } else { "\r\x1b[K" };
            let _ = stderr().write_all(text.as_bytes());
        }
    }
}
