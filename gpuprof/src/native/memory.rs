//! Reads the memory of another process.

use std::{cell::RefCell, fs, io};

use gpuprof_common::{events::PAGE, python::Memory};
use remoteprocess::{Process, ProcessMemory};
use rustc_hash::FxHashMap;

use crate::access;

/// Reads another process without stopping it.
pub struct RemoteMemory {
    tid: u32,
    can_hang: bool,
}

impl RemoteMemory {
    /// `tid` is any living thread of the process.
    pub fn new(tid: u32) -> Self {
        Self { tid, can_hang: access::can_hang(tid) }
    }
}

impl Memory for RemoteMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let process = Process { pid: self.tid as i32 };
        if !self.can_hang {
            return process.read(address as usize, into).ok();
        }
        let length = into.len();
        let tid = self.tid;
        let copy = move || {
            wait_until_unlocked(tid);
            process.copy(address as usize, length).map_err(io::Error::other)
        };
        into.copy_from_slice(&access::ask_process(tid, copy).ok()?);
        Some(())
    }
}

/// Waits while the process's address space is locked, as it is when an `mmap` hangs.
///
/// `process_vm_readv` would wait too, but beyond the reach of SIGKILL, and gpuprof could not exit.
/// Looking up a mapping takes the same lock in a way that can be killed. So does `/proc/PID/mem`,
/// but that would keep the lock from the job while it waited for a page.
fn wait_until_unlocked(tid: u32) {
    let _ = fs::symlink_metadata(format!("/proc/{tid}/map_files/0-1"));
}

/// Reads whole pages, each only once, so that nearby values are from the same instant.
pub struct PageCache<'a, M> {
    memory: &'a M,
    pages: RefCell<FxHashMap<u64, Option<Box<[u8; PAGE]>>>>,
}

impl<'a, M> PageCache<'a, M> {
    pub fn new(memory: &'a M) -> Self {
        Self { memory, pages: RefCell::default() }
    }
}

impl<M: Memory> Memory for PageCache<'_, M> {
    fn read(&self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        let mut pages = self.pages.borrow_mut();
        while !into.is_empty() {
            let offset = address as usize % PAGE;
            let page = pages.entry(address - offset as u64).or_insert_with_key(|&start| {
                let mut page = Box::new([0; PAGE]);
                self.memory.read(start, &mut *page).map(|()| page)
            });
            let part = into.split_off_mut(..into.len().min(PAGE - offset))?;
            part.copy_from_slice(&page.as_ref()?[offset..][..part.len()]);
            address = address.wrapping_add(part.len() as u64);
        }
        Some(())
    }
}
