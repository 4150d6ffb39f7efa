//! A driver call, from its entry to its return.

use crate::{
    cuda,
    probes::{Export, Pointee, Waits},
    recording::{Detail, Frame, FrameKind, Site, Stack},
};

/// What this stage gives as a call starts.
pub struct CallEntry {
    pub name: &'static str,
    /// Its stack ends in the function, or in the kernel that it launches.
    pub site: Site,
    pub waits: Waits,
    /// Whether it launches one kernel to run, not into a graph.
    pub is_kernel_launch: bool,
    pub detail: Detail,
    /// What a query asks about.
    pub handle: u64,
}

/// Where one thread stands with the driver.
#[derive(Default)]
pub struct ThreadCalls {
    pub open: Option<OpenCall>,
    /// For the event that comes next.
    pub pointees: Vec<Pointee>,
    /// The request of the ioctl that it is in, and where that was made.
    pub ioctl: Option<(u32, Site)>,
    /// The keys of its stack of contexts, as far down as we know it. Zero is none.
    pub contexts: Vec<u32>,
}

impl ThreadCalls {
    pub fn context(&self) -> u32 {
        self.contexts.last().copied().unwrap_or(0)
    }
}

pub struct OpenCall {
    pub export: Export,
    pub values: [u64; 9],
    pub pointees: Vec<Pointee>,
    pub ip: u64,
    pub sp: u64,
    pub start: u64,
    /// About how many calls it stands for: on average, as many are skipped after it as before.
    pub stands_for: u64,
    /// Its site and its Python stack, if it has a line in the recording.
    pub place: Option<(Site, Stack)>,
    pub detail: Detail,
    /// What its ioctls have shown: the GPU of a new context, and the end of one.
    pub new_context_on: Option<String>,
    pub has_ended_context: bool,
}

/// The site of a call that ended in `status`.
pub fn with_status(site: Site, status: u32) -> Site {
    let failure = || site.stack.push(Frame::named(FrameKind::Failure, cuda::error_name(status)));
    if status == 0 { site } else { Site { stack: failure(), ..site } }
}
