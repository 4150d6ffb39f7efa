//! The signals that end a recording.

use std::{future::poll_fn, io, task::Poll};

use nix::sys::signal::{SigHandler, Signal, signal};
use tokio::signal::unix;

use super::sudo::Line;

pub struct StopSignals {
    listeners: Vec<(Signal, unix::Signal)>,
    /// Those that we were started with ignored, as a launched job must be too.
    pub ignored: Vec<Signal>,
}

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        let (mut listeners, mut ignored) = (Vec::new(), Vec::new());
        for each in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
            // SAFETY: no handler is installed, and none is replaced.
            if let SigHandler::SigIgn = unsafe { signal(each, SigHandler::SigIgn) }? {
                ignored.push(each);
                // That is nohup. Scripts ignore SIGINT in all background jobs, yet expect it to work.
                if each == Signal::SIGHUP {
                    continue;
                }
            }
            listeners.push((each, unix::signal(unix::SignalKind::from_raw(each as i32))?));
        }
        // Schedulers warn a whole job with these, and end it if its first process dies of one.
        for each in [Signal::SIGUSR1, Signal::SIGUSR2] {
            // SAFETY: as above.
            if let SigHandler::SigIgn = unsafe { signal(each, SigHandler::SigIgn) }? {
                ignored.push(each);
            }
            // A handler, unlike that, is not inherited. It outlasts its listener.
            drop(unix::signal(unix::SignalKind::from_raw(each as i32))?);
        }
        Ok(Self { listeners, ignored })
    }

    /// As [`Self::next`]. The closing of the `line` counts as SIGTERM.
    pub async fn next_or_closing(&mut self, line: Option<&Line>) -> Signal {
        let Some(line) = line else { return self.next().await };
        tokio::select! {
            signal = self.next() => signal,
            _ = line.stirred() => Signal::SIGTERM,
        }
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut listeners = self.listeners.iter_mut();
            let arrived = listeners.find_map(|(each, listener)| {
                listener.poll_recv(context).is_ready().then_some(*each)
            });
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
