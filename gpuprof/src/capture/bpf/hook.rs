//! A loaded program for uprobes, and the two ways in which kernels let it be attached.

use std::{
    ffi::CString,
    fs::File,
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use super::{multi_uprobe, single_uprobe};

/// When a program runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Call,
    Return,
    /// Both, from Linux 6.13. A call can then decline its return.
    Session,
}

impl Kind {
    pub fn program(self) -> &'static str {
        match self {
            Self::Call => "on_call",
            Self::Return => "on_return",
            Self::Session => "on_session",
        }
    }
}

pub struct Hook {
    pub program: OwnedFd,
    pub kind: Kind,
    /// Whether one link holds many probes.
    pub is_multi: bool,
}

impl Hook {
    /// Probes every process that maps `file`, or only `pid`. Returns one link, or one for each offset.
    pub fn attach(
        &self,
        file: &File,
        offsets: &[u64],
        pid: Option<u32>,
    ) -> io::Result<Vec<OwnedFd>> {
        // Through the descriptor, offsets can only land in the file that they were read from.
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        if self.is_multi && !offsets.is_empty() {
            return Ok(vec![multi_uprobe::link(self, &path, offsets, pid)?]);
        }
        offsets.iter().map(|&offset| single_uprobe::link(self, &path, offset, pid)).collect()
    }
}
