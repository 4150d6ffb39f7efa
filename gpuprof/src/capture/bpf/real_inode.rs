//! Asks the kernel which inode a probe is on.
//!
//! `stat` cannot tell. Each overlay shows one inode under a device of its own, while two mounts of
//! one image show two inodes that agree in all but that.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, Result, ensure};
use aya::{
    Ebpf,
    maps::{Array, MapData},
    programs::{ProgramFd, RawTracePoint},
};
use aya_obj::generated::bpf_cmd;

use super::{
    btf::PathToInode,
    object::{program, take_map},
    syscall,
};

/// Its address in the kernel, which no other gets while the probe is on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RealInode(u64);

pub struct InodeFinder {
    program: ProgramFd,
    answer: Array<MapData, u64>,
    path: Option<PathToInode>,
}

impl InodeFinder {
    pub fn load(ebpf: &mut Ebpf, path: Option<PathToInode>) -> Result<Self> {
        let finder = program::<RawTracePoint>(ebpf, "find_real_inode")?;
        finder.load().context("find_real_inode")?;
        Ok(Self { program: finder.fd()?.try_clone()?, answer: take_map(ebpf, "REAL_INODE")?, path })
    }

    pub fn inode_of(&self, link: BorrowedFd<'_>) -> Result<RealInode> {
        let path = self.path.context("the kernel's BTF does not describe its uprobes")?;
        let arguments = [&[link.as_raw_fd().into()], &path[..]].concat();
        let mut attributes = syscall::blank_attributes();
        attributes.test.prog_fd = self.program.as_fd().as_raw_fd() as u32;
        attributes.test.ctx_in = arguments.as_ptr() as u64;
        attributes.test.ctx_size_in = size_of_val(&*arguments) as u32;
        // SAFETY: `arguments` outlives the call.
        unsafe { syscall::call(bpf_cmd::BPF_PROG_TEST_RUN, &mut attributes) }?;
        let address = self.answer.get(&0, 0)?;
        ensure!(address != 0, "the probe has no inode");
        Ok(RealInode(address))
    }
}
