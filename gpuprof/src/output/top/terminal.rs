//! Takes the terminal over, and gives it back as it was, however gpuprof ends.

use std::{
    env,
    io::{self, IsTerminal, Write, stdout},
    mem::ManuallyDrop,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use ratatui::{
    Frame,
    backend::CrosstermBackend,
    crossterm::{
        cursor::Show,
        execute,
        terminal::{
            Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen,
            LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
        },
    },
    style::Color,
};
use rustix::{process::getpgrp, termios};

/// A panic, or the thread that stops gpuprof, must know this while another thread is stuck drawing.
static IS_ACTIVE: AtomicBool = AtomicBool::new(false);

/// Whether there is a terminal that can show the interactive screen.
pub fn is_usable() -> bool {
    let has_keys = io::stdin().is_terminal() || std::fs::File::open("/dev/tty").is_ok();
    stdout().is_terminal() && has_keys && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

pub fn is_active() -> bool {
    IS_ACTIVE.load(SeqCst)
}

/// Whether another job has it, as after `bg`. Touching it then would stop gpuprof.
pub fn is_in_background() -> bool {
    termios::tcgetpgrp(stdout()).is_ok_and(|foreground| foreground != getpgrp())
}

pub fn width() -> Option<usize> {
    termios::tcgetwinsize(stdout()).ok().map(|size| size.ws_col.into()).filter(|&width| width > 0)
}

/// The terminal, for as long as it is taken.
pub struct Terminal(ManuallyDrop<ratatui::Terminal<CrosstermBackend<io::BufWriter<io::Stdout>>>>);

impl Terminal {
    pub fn take() -> io::Result<Self> {
        // A whole screen goes out in one piece, so that it does not flicker.
        let output = io::BufWriter::with_capacity(1 << 16, stdout());
        let terminal =
            Self(ManuallyDrop::new(ratatui::Terminal::new(CrosstermBackend::new(output))?));
        IS_ACTIVE.store(true, SeqCst);
        enable_raw_mode()?;
        // A terminal that takes a character for wider than we do must not scroll.
        execute!(stdout(), EnterAlternateScreen, DisableLineWrap, Clear(ClearType::All))?;
        Ok(terminal)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        let has_colour = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let drawn = self.0.draw(|frame| {
            draw(frame);
            // crossterm follows NO_COLOR too, but by a sequence that also ends bold and reverse.
            if !has_colour {
                frame.buffer_mut().content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
            }
        });
        drawn.map(drop)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // ratatui's own drop shows the cursor, and panics if the terminal has hung up.
        if self.0.show_cursor().is_ok() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
        restore();
    }
}

fn restore() {
    if is_active() {
        let _ = disable_raw_mode();
        let _ = execute!(stdout(), EnableLineWrap, LeaveAlternateScreen, Show);
        IS_ACTIVE.store(false, SeqCst);
    }
}

/// After a panic in any thread, gives the terminal back before the message, and ends gpuprof.
pub fn restore_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let mut output = stdout().lock();
        restore();
        let _ = output.flush();
        report(panic);
        std::process::exit(101);
    }));
}

/// Discards output that the terminal has not read, so that restoring it cannot block.
pub fn unblock() {
    if is_active() {
        let _ = termios::tcflush(stdout(), termios::QueueSelector::OFlush);
    }
}

/// Restores what can be restored without writing.
pub fn leave_raw_mode() {
    let _ = disable_raw_mode();
}

/// Stops gpuprof as Ctrl-Z would have, until the shell lets it go on.
pub fn suspend() -> nix::Result<()> {
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    // SAFETY: the default action runs none of our code.
    let ours = unsafe { sigaction(Signal::SIGTSTP, &default) }?;
    raise(Signal::SIGTSTP)?;
    // SAFETY: it is the handler that was installed a moment ago.
    unsafe { sigaction(Signal::SIGTSTP, &ours) }.map(drop)
}
