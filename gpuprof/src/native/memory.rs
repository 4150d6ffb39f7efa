use std::cell::RefCell;

use gpuprof_common::{events::PAGE, python::Memory};
use remoteprocess::ProcessMemory;
use rustc_hash::FxHashMap;

/// Reads another process without stopping it.
pub struct RemoteMemory(remoteprocess::Process);

impl RemoteMemory {
    pub fn new(pid: u32) -> Self {
        Self(remoteprocess::Process { pid: pid as i32 })
    }
}

impl Memory for RemoteMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.0.read(address as usize, into).ok()
    }
}

/// Reads whole pages, and each only once. So what lies close together is seen at one instant.
pub struct Paged<'a, M> {
    memory: &'a M,
    pages: RefCell<FxHashMap<u64, Option<Box<[u8; PAGE]>>>>,
}

impl<'a, M> Paged<'a, M> {
    pub fn new(memory: &'a M) -> Self {
        Self { memory, pages: RefCell::default() }
    }
}

impl<M: Memory> Memory for Paged<'_, M> {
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
