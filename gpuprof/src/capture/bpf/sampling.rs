//! The memory that we share with the eBPF program to thin events.

use std::{
    num::NonZero,
    ops::Range,
    os::fd::AsFd,
    ptr::NonNull,
    rc::Rc,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst},
};

use anyhow::{Context, Result, bail};
use aya::{Ebpf, maps::Map};
use bytemuck::Zeroable;
use gpuprof_common::thinning::{
    self, EventGroup, GlobalSampling, MAX_GROUPS, SAMPLING_SLOTS, sampling_slot,
};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

/// An array map, mapped.
struct MappedArray<T> {
    start: NonNull<T>,
    length: usize,
}

impl<T> MappedArray<T> {
    fn map(ebpf: &Ebpf, name: &str, length: usize) -> Result<Self> {
        let Some(Map::Array(map)) = ebpf.map(name) else { bail!("no array {name}") };
        let bytes = NonZero::new(length * size_of::<T>()).context("an empty array")?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the place, so nothing is replaced.
        let start = unsafe { mmap(None, bytes, access, MapFlags::MAP_SHARED, map.fd().as_fd(), 0) };
        Ok(Self { start: start.with_context(|| format!("map {name}"))?.cast(), length })
    }

    fn at(&self, index: usize) -> *mut T {
        assert!(index < self.length);
        self.start.as_ptr().wrapping_add(index)
    }
}

impl<T> Drop for MappedArray<T> {
    fn drop(&mut self) {
        // SAFETY: it is our mapping, and all that point into it hold it alive.
        let _ = unsafe { munmap(self.start.cast(), self.length * size_of::<T>()) };
    }
}

/// A field that the program may be using too.
macro_rules! shared {
    ($atomic:ty, $field:expr) => {
        // SAFETY: it is aligned and mapped, and the program uses it only as a whole word.
        unsafe { <$atomic>::from_ptr(&raw mut $field) }
    };
}

pub struct SamplingTable {
    threads: Rc<MappedArray<thinning::ThreadSampling>>,
    global: MappedArray<GlobalSampling>,
}

impl SamplingTable {
    pub fn map(ebpf: &Ebpf) -> Result<Self> {
        let threads = Rc::new(MappedArray::map(ebpf, "THREAD_SAMPLING", SAMPLING_SLOTS as usize)?);
        Ok(Self { threads, global: MappedArray::map(ebpf, "GLOBAL_SAMPLING", 1)? })
    }

    /// `None` if another thread has its slot.
    pub fn claim(&self, tid: u32) -> Option<SamplingSlot> {
        let raw = self.threads.at(sampling_slot(tid) as usize);
        let owner = shared!(AtomicU32, (*raw).tid);
        (owner.load(SeqCst) == 0).then(|| {
            // SAFETY: it is mapped, and the program leaves a slot alone until it has an owner.
            unsafe { raw.write_volatile(Zeroable::zeroed()) };
            owner.store(tid, SeqCst);
            SamplingSlot { _mapping: self.threads.clone(), raw }
        })
    }

    /// Lets calls be thinned again. No capture that began before the monotonic time `seen` is open.
    pub fn end_captures(&self, seen: u64) {
        let global = self.global.at(0);
        shared!(AtomicU64, (*global).captures_ended).store(seen, SeqCst);
    }

    pub fn ignore_launches(&self, ignores: bool) {
        let global = self.global.at(0);
        shared!(AtomicU64, (*global).ignores_launches).store(ignores.into(), SeqCst);
    }
}

/// One thread's slot, until dropped.
pub struct SamplingSlot {
    _mapping: Rc<MappedArray<thinning::ThreadSampling>>,
    raw: *mut thinning::ThreadSampling,
}

impl SamplingSlot {
    fn group(&self, index: usize) -> *mut EventGroup {
        assert!(index < MAX_GROUPS);
        // SAFETY: it is mapped, and in range.
        unsafe { &raw mut (*self.raw).groups[index] }
    }

    /// Gives an unused group its key.
    pub fn assign(&self, index: usize, key: u64, size_argument: u16, is_launch: bool) {
        let group = self.group(index);
        // SAFETY: the program reads these only once it has found the key.
        unsafe {
            (&raw mut (*group).size_argument).write_volatile(size_argument);
            (&raw mut (*group).is_launch).write_volatile(is_launch.into());
        }
        shared!(AtomicU64, (*group).key).store(key, SeqCst);
    }

    pub fn set_block(&self, index: usize, block: u32) {
        let group = self.group(index);
        shared!(AtomicU32, (*group).block).store(block, SeqCst);
    }

    /// From now on, a switch at a futex is skipped only if that lies in `gil`.
    pub fn thin_only_gil_futexes(&self, gil: &Range<u64>) {
        shared!(AtomicU64, (*self.raw).gil[0]).store(gil.start, SeqCst);
        shared!(AtomicU64, (*self.raw).gil[1]).store(gil.end, SeqCst);
    }

    /// How many events have been in the group's blocks, and the monotonic time of its last.
    pub fn event_count(&self, index: usize) -> (u64, u64) {
        let group = self.group(index);
        let event_count = shared!(AtomicU64, (*group).event_count).load(SeqCst);
        (event_count, shared!(AtomicU64, (*group).last).load(SeqCst))
    }

    /// The monotonic time at which the thread left the CPU, if it is away and that was not sent.
    pub fn off_since(&self) -> Option<u64> {
        Some(shared!(AtomicU64, (*self.raw).off_since).load(SeqCst)).filter(|&time| time != 0)
    }
}

impl Drop for SamplingSlot {
    fn drop(&mut self) {
        shared!(AtomicU32, (*self.raw).tid).store(0, SeqCst);
    }
}
