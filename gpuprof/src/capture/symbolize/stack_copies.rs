//! Holds the parts of native stacks until the events that they belong to arrive.

use gpuprof_common::events::{Header, KernelStack, MAX_STACK_PAGES, PAGE, StackPage};
use rustc_hash::FxHashMap;

/// Parts whose event was dropped would otherwise stay for ever. Far more than there are CPUs.
const MAX_UNCLAIMED: usize = 2048;

#[derive(Default)]
pub struct StackCopy {
    /// Each with its address.
    pages: Vec<(u64, Box<[u8]>)>,
    /// Return addresses in the kernel, innermost first.
    pub kernel: Vec<u64>,
}

impl StackCopy {
    pub fn word(&self, address: u64) -> Option<u64> {
        let offset = address as usize % PAGE;
        let (_, page) = self.pages.iter().find(|page| page.0 == address - offset as u64)?;
        page[offset..].first_chunk().copied().map(u64::from_le_bytes)
    }
}

/// By thread, and kind of event.
#[derive(Default)]
pub struct StackCopies(FxHashMap<(u32, u64), StackCopy>);

impl StackCopies {
    pub fn add_page(&mut self, page: &StackPage) {
        if self.0.len() > MAX_UNCLAIMED {
            self.0.clear();
        }
        let copy = self.0.entry((page.header.tid, page.part_of)).or_default();
        let follows = copy.pages.last().is_none_or(|last| last.0 < page.address);
        if !follows || copy.pages.len() == MAX_STACK_PAGES {
            *copy = StackCopy::default();
        }
        copy.pages.push((page.address, page.bytes.into()));
    }

    pub fn add_kernel_stack(&mut self, stack: &KernelStack) {
        if let Some(copy) = self.0.get_mut(&(stack.header.tid, stack.part_of)) {
            copy.kernel = stack.addresses.into_iter().take_while(|&address| address != 0).collect();
        }
    }

    pub fn take(&mut self, event: &Header) -> Option<StackCopy> {
        self.0.remove(&(event.tid, event.kind.into()))
    }
}
