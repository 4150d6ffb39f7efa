//! The line that shows a recording's progress, on a terminal only.

use std::io::{Write, stderr};

use rustix::{process::getpgrp, termios};

/// Whether stderr is a terminal, and we are the job that has it.
pub fn owns_terminal() -> bool {
    termios::tcgetpgrp(stderr()).is_ok_and(|foreground| foreground == getpgrp())
}

pub struct Progress {
    /// A launched job prints to the same terminal. The line then keeps to the right margin and
    /// leaves the cursor where it was, so that it neither erases nor shifts the job's text.
    shares_terminal: bool,
    width: usize,
}

impl Progress {
    pub fn new(shares_terminal: bool) -> Self {
        Self { shares_terminal, width: 0 }
    }

    pub fn show(&mut self, status: &str) {
        self.draw(&format!("[{status}]"));
    }

    pub fn clear(&mut self) {
        if self.width > 0 {
            self.draw("");
        }
    }

    fn draw(&mut self, line: &str) {
        if !owns_terminal() {
            return;
        }
        let size = termios::tcgetwinsize(stderr()).ok().filter(|size| size.ws_col > 0);
        let columns = size.map_or(80, |size| usize::from(size.ws_col));
        self.width = self.width.max(line.len()).min(columns - 1);
        let width = self.width;
        let text = if self.shares_terminal {
            format!("\x1b7\x1b[{}G{line:>width$.width$}\x1b8", columns - width)
        } else {
            format!("\r\x1b[K{line:.width$}")
        };
        let _ = stderr().write_all(text.as_bytes());
    }
}
