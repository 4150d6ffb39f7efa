//! Holds the links that last for the whole recording, so that the busiest probes come off first.
//!
//! Before Linux 6.6 each probe is a link, and the kernel takes tens of milliseconds to close one.
//! A process that ends has its descriptors closed from the highest down. So their numbers set the
//! order, which then holds even after SIGKILL.
//!
//! The order is kernel launches, graph launches, synchronisation, queries, events, contexts, copies,
//! then the rest. The hooks on system calls and the scheduler go last.

use std::{
    io::{self, Read},
    os::fd::{AsRawFd, OwnedFd, RawFd},
};

use nix::unistd::{ForkResult, fork, setsid};
use remoteprocess::{Process, ProcessMemory};
use rustix::io::fcntl_dupfd_cloexec;

use crate::{access, probes::Frequency};

pub struct Link {
    pub descriptor: OwnedFd,
    pub frequency: Frequency,
    /// Of its first probe. A function traps until both of its links are gone, so they go together.
    pub offset: u64,
}

/// In the order of their descriptors.
#[derive(Default)]
pub struct Links(Vec<Link>);

impl Links {
    pub fn add(&mut self, links: impl IntoIterator<Item = Link>) {
        self.0.extend(links);
        self.0.sort_by_key(|link| (link.frequency, link.offset));
        let mut lowest = 0;
        for link in &mut self.0 {
            // If no descriptor is free, only the order suffers.
            if let Ok(moved) = fcntl_dupfd_cloexec(&link.descriptor, lowest) {
                lowest = moved.as_raw_fd() + 1;
                link.descriptor = moved;
            }
        }
    }

    /// Closes them and `others` without waiting for the kernel.
    ///
    /// A link lives until its last descriptor closes, so a child inherits them and outlasts us.
    pub fn close(self, others: Vec<OwnedFd>) {
        let all = Vec::from_iter(self.0.into_iter().map(|link| link.descriptor).chain(others));
        let mut kept = Vec::from_iter(all.iter().map(AsRawFd::as_raw_fd));
        let Some(Ok((mut closed, closing))) = (!all.is_empty()).then(io::pipe) else { return };
        kept.extend([closed.as_raw_fd(), closing.as_raw_fd()]);
        kept.sort_unstable();
        let stuck = access::stuck_processes();
        // SAFETY: the child makes only system calls that are safe after a fork.
        if let Ok(ForkResult::Child) = unsafe { fork() } {
            let _ = setsid();
            drop(closing);
            // Pipes and locks with lower numbers would stay open until the last link had closed.
            let is_other = |number: &RawFd| kept.binary_search(number).is_err();
            for number in (0..kept[kept.len() - 1]).filter(is_other) {
                // SAFETY: the child never uses it.
                unsafe { libc::close(number) };
            }
            let _ = closed.read(&mut [0]);
            // The kernel would wait for these too, but with every `fork` on the host held up.
            for &pid in &stuck {
                let _ = Process { pid: pid as i32 }.read(0, &mut [0]);
            }
            // SAFETY: it runs none of the parent's exit handlers.
            unsafe { libc::_exit(0) };
        }
        drop(all);
        drop(closing);
    }
}
