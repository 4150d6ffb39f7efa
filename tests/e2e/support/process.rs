use std::{
    io::{BufRead, BufReader, Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus},
    sync::mpsc::{Receiver, RecvTimeoutError, channel},
    time::Duration,
};

use nix::{
    sys::signal::{SigHandler, Signal, kill, killpg, signal},
    unistd::Pid,
};

/// Only there to turn a hang into a failure.
const TIMEOUT: Duration = Duration::from_secs(300);

/// A process of the test's. It and its descendants are killed when this is dropped.
pub struct Running {
    child: Child,
    stdout: Stream,
    stderr: Stream,
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

struct Stream {
    lines: Receiver<String>,
    text: String,
}

impl Stream {
    fn new(pipe: impl Read + Send + 'static) -> Self {
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            let mut lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Self { lines, text: String::new() }
    }

    /// Reads up to a line that holds `wanted`, or to the end.
    fn read_until(&mut self, wanted: Option<&str>) -> bool {
        loop {
            match self.lines.recv_timeout(TIMEOUT) {
                Ok(line) => {
                    self.text += &format!("{line}\n");
                    if wanted.is_some_and(|wanted| line.contains(wanted)) {
                        return true;
                    }
                }
                Err(RecvTimeoutError::Disconnected) => return false,
                Err(RecvTimeoutError::Timeout) => panic!("it hangs, after:\n{}", self.text),
            }
        }
    }

    fn rest(&mut self) -> String {
        self.read_until(None);
        std::mem::take(&mut self.text)
    }
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        // Under nohup or in a script's background, the process would inherit these as ignored.
        let heed_signals = || {
            for each in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
                // SAFETY: it sets no handler.
                unsafe { signal(each, SigHandler::SigDfl) }?;
            }
            Ok(())
        };
        // SAFETY: `signal` may be called between fork and exec.
        unsafe { command.pre_exec(heed_signals) };
        let mut child = command.process_group(0).spawn().unwrap();
        let stdout = Stream::new(child.stdout.take().unwrap());
        Self { stdout, stderr: Stream::new(child.stderr.take().unwrap()), child }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn wait_for_stdout(&mut self, wanted: &str) {
        let is_found = self.stdout.read_until(Some(wanted));
        assert!(is_found, "no {wanted:?}: {}{}", self.stdout.text, self.stderr.rest());
    }

    pub fn wait_for_stderr(&mut self, wanted: &str) {
        assert!(self.stderr.read_until(Some(wanted)), "no {wanted:?}: {}", self.stderr.text);
    }

    pub fn send(&mut self, input: &[u8]) {
        self.child.stdin.as_mut().unwrap().write_all(input).unwrap();
    }

    /// Lets a workload that is ready go on.
    pub fn go(&mut self) {
        self.send(b"\n");
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    /// Its only child, such as the command that `nsenter` runs.
    pub fn signal_child(&self, signal: Signal) {
        let children = format!("/proc/{0}/task/{0}/children", self.pid());
        let child = std::fs::read_to_string(children).unwrap().trim().parse().unwrap();
        kill(Pid::from_raw(child), signal).unwrap();
    }

    /// With all that it has started.
    pub fn signal_all(&self, signal: Signal) {
        killpg(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn is_alive(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Closes its input, which also lets a workload go on, and waits for its end.
    pub fn finish(mut self) -> Finished {
        self.child.stdin.take();
        let stdout = self.stdout.rest();
        let stderr = self.stderr.rest();
        Finished { status: self.child.wait().unwrap(), stdout, stderr }
    }

    #[track_caller]
    pub fn succeed(self) -> Finished {
        let finished = self.finish();
        assert!(finished.status.success(), "{}: {}", finished.status, finished.stderr);
        finished
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.is_alive() {
            let _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

impl Finished {
    /// The other fields of each line of output whose first field is `label`.
    pub fn reports(&self, label: &str) -> Vec<Vec<&str>> {
        let rest =
            self.stdout.lines().filter_map(|line| line.strip_prefix(label)?.strip_prefix('\t'));
        rest.map(|fields| fields.split('\t').collect()).collect()
    }

    /// Checks that it failed, with an error in our form that holds each of `words`.
    #[track_caller]
    pub fn assert_error(&self, words: &[&str]) {
        assert!(!self.status.success(), "it succeeded: {}", self.stderr);
        for word in ["error: ", "cause: ", "try: "].iter().chain(words) {
            assert!(self.stderr.contains(word), "no {word:?} in: {}", self.stderr);
        }
    }
}
