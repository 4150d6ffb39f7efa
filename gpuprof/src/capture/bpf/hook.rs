//! A loaded program for uprobes.

use std::os::fd::OwnedFd;

/// When a program runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HookKind {
    Call,
    Return,
    /// Both, from Linux 6.13. A call can then decline its return.
    Session,
}

impl HookKind {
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
    pub kind: HookKind,
    /// Whether one link holds many probes.
    pub is_multi: bool,
}
