//! A real terminal with a shell in it, on a tmux server of the test's own.

use std::{
    fs::File,
    os::unix::fs::OpenOptionsExt,
    thread::sleep,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rustix::termios::{self, Action, LocalModes};

use crate::support::{GPUPROF, Running, Scene, skip};

/// Only there to turn a hang into a failure.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Tmux<'a> {
    scene: &'a Scene,
    terminal: Option<File>,
}

impl<'a> Tmux<'a> {
    pub fn start(scene: &'a Scene) -> Option<Self> {
        if scene.command("tmux").arg("-V").output().is_err() {
            skip("tmux is missing; run `cargo xtask setup`");
            return None;
        }
        let mut tmux = Self { scene, terminal: None };
        // Unlike bash, this shell leaves the terminal as a command left it.
        tmux.run(&["new-session", "-d", "-x", "132", "-y", "32", "env", "PS1=$ ", "sh", "-i"]);
        let mut options = File::options();
        let options = options.read(true).custom_flags(libc::O_NOCTTY);
        tmux.terminal = Some(options.open(tmux.ask("#{pane_tty}")).unwrap());
        Some(tmux)
    }

    pub fn run(&self, arguments: &[&str]) -> String {
        let mut tmux = self.scene.command("tmux");
        tmux.env_remove("TMUX").env_remove("NO_COLOR").env("LC_ALL", "C.UTF-8");
        tmux.args(["-S", "tmux.socket", "-f", "/dev/null"]).args(arguments);
        Running::start(&mut tmux).succeed().stdout
    }

    pub fn ask(&self, format: &str) -> String {
        self.run(&["display-message", "-p", format]).trim().into()
    }

    /// Starts `gpuprof top`, with `before` in front of it, and returns once it has figures.
    pub fn top(&self, before: &str, job: &Running) {
        self.enter(&format!("clear; {before} '{GPUPROF}' top -p {}; echo status=$?", job.pid()));
        self.wait_for("q quit ");
    }

    pub fn enter(&self, command: &str) {
        self.run(&["send-keys", "-l", command]);
        self.press(&["Enter"]);
    }

    pub fn press(&self, keys: &[&str]) {
        self.run(&[&["send-keys"], keys].concat());
    }

    pub fn resize(&self, width: u32, height: u32) {
        self.run(&["resize-window", "-x", &width.to_string(), "-y", &height.to_string()]);
    }

    pub fn screen(&self) -> String {
        self.run(&["capture-pane", "-p"])
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, is_so: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            let screen = self.screen();
            if is_so(&screen) {
                return screen;
            }
            assert!(start.elapsed() < TIMEOUT, "it never came to {what}:\n{screen}");
            sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    pub fn wait_for(&self, words: &str) -> String {
        self.wait_until(words, |screen| screen.contains(words))
    }

    /// The command that has the terminal.
    pub fn foreground(&self) -> Pid {
        let shell = procfs::process::Process::new(self.ask("#{pane_pid}").parse().unwrap());
        Pid::from_raw(shell.unwrap().stat().unwrap().tpgid)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.foreground(), signal).unwrap();
    }

    /// While it is off, all that writes to the terminal blocks.
    pub fn set_output(&self, is_on: bool) {
        let action = if is_on { Action::OOn } else { Action::OOff };
        termios::tcflow(self.terminal.as_ref().unwrap(), action).unwrap();
    }

    pub fn is_cooked(&self) -> bool {
        let modes = termios::tcgetattr(self.terminal.as_ref().unwrap()).unwrap().local_modes;
        modes.contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG)
    }

    #[track_caller]
    pub fn assert_restored(&self) {
        assert_eq!(self.ask("#{alternate_on} #{cursor_flag} #{wrap_flag}"), "0 1 1");
        assert!(self.is_cooked());
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        let _ = self.scene.command("tmux").args(["-S", "tmux.socket", "kill-server"]).output();
    }
}
