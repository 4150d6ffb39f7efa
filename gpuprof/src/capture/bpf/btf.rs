//! Finds the offsets of kernel structures' members in the kernel's BTF.
//!
//! aya parses BTF too, but keeps the members to itself.

use anyhow::{Context, Result, anyhow, ensure};
use gpuprof_common::maps::KernelLayout;
use rustc_hash::FxHashMap;

use crate::{native::code::IS_ARM64, problem::reason};

const PATH: &str = "/sys/kernel/btf/vmlinux";

const MAGIC: u32 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;

/// The offsets of the pointers that lead from a link's `struct file` to the inode of its uprobe.
pub type PathToInode = [i64; 4];

/// For each kind of link that the kernel has.
pub struct PathsToInode {
    pub from_multi: Option<PathToInode>,
    pub from_single: Option<PathToInode>,
}

pub fn kernel_layout() -> Result<(KernelLayout, PathsToInode)> {
    let data = std::fs::read(PATH)
        .map_err(|error| anyhow!("the kernel offers no BTF: {PATH}: {}", reason(&error)))?;
    let btf = Btf::parse(&data).context("the kernel's BTF is malformed")?;
    let offset = |structure, path| {
        btf.offset(structure, path)
            .with_context(|| format!("the kernel's BTF has no {structure}.{path}"))
    };
    let task = |path| offset("task_struct", path);
    ensure!(offset("upid", "ns")? == 8, "the kernel's struct upid has changed");
    let layout = KernelLayout {
        task_state: task("__state").or_else(|_| task("state"))?,
        task_flags: task("flags")?,
        task_pid: task("pid")?,
        task_tgid: task("tgid")?,
        task_comm: task("comm")?,
        task_exit_code: task("exit_code")?,
        task_files: task("files")?,
        task_signal: task("signal")?,
        task_group_leader: task("group_leader")?,
        task_thread_pid: task("thread_pid")?,
        task_thread_pointer: task(if IS_ARM64 { "robust_list" } else { "thread.fsbase" })?,
        task_stack: task("stack")?,
        task_memory: task("mm")?,
        task_cpu_clock: task("se.sum_exec_runtime")?,
        memory_stack_start: offset("mm_struct", "start_stack")?,
        signal_live: offset("signal_struct", "live")?,
        pid_level: offset("pid", "level")?,
        pid_numbers: offset("pid", "numbers")?,
        pid_namespace_inode: offset("pid_namespace", "ns.inum")?,
        files_table: offset("files_struct", "fdt")?,
        table_length: offset("fdtable", "max_fds")?,
        table_files: offset("fdtable", "fd")?,
        file_dentry: offset("file", "f_path.dentry")?,
        file_inode: offset("file", "f_inode")?,
        inode_number: offset("inode", "i_ino")?,
        dentry_name: offset("dentry", "d_name.name")?,
    };
    let paths =
        PathsToInode { from_multi: path_from_multi(&btf), from_single: path_from_single(&btf) };
    Ok((layout, paths))
}

fn path_from_multi(btf: &Btf<'_>) -> Option<PathToInode> {
    let offset = |structure, path| btf.offset(structure, path).map(i64::from);
    Some([
        offset("file", "private_data")?,
        offset("bpf_uprobe_multi_link", "uprobes")? - offset("bpf_uprobe_multi_link", "link")?,
        offset("bpf_uprobe", "uprobe")?,
        offset("uprobe", "inode")?,
    ])
}

fn path_from_single(btf: &Btf<'_>) -> Option<PathToInode> {
    let offset = |structure, path| btf.offset(structure, path).map(i64::from);
    Some([
        offset("file", "private_data")?,
        offset("perf_event", "tp_event")?,
        offset("trace_probe_event", "probes.next")? - offset("trace_probe_event", "call")?,
        offset("trace_uprobe", "inode")? - offset("trace_uprobe", "tp.list")?,
    ])
}

struct Btf<'a> {
    /// Each type's words, by id: name, kind and count, size or target, then any members.
    types: Vec<&'a [[u8; 4]]>,
    structures: FxHashMap<&'a [u8], u32>,
    names: &'a [u8],
}

fn word(words: &[[u8; 4]], index: usize) -> Option<u32> {
    words.get(index).copied().map(u32::from_le_bytes)
}

fn kind(entry: &[[u8; 4]]) -> Option<u32> {
    Some(word(entry, 1)? >> 24 & 0x1f)
}

impl<'a> Btf<'a> {
    fn parse(data: &'a [u8]) -> Option<Self> {
        let header = data.as_chunks().0;
        if word(header, 0)? & 0xffff != MAGIC {
            return None;
        }
        let section = |at| {
            let start = word(header, 1)? as usize + word(header, at)? as usize;
            data.get(start..)?.get(..word(header, at + 1)? as usize)
        };
        let mut rest = section(2)?.as_chunks().0;
        let mut btf = Self { types: vec![&[]], structures: Default::default(), names: section(4)? };
        while !rest.is_empty() {
            let count = word(rest, 1)? as usize & 0xffff;
            let trailing_words = match kind(rest)? {
                1 | 14 | 17 => 1,
                3 => 3,
                6 | 13 => 2 * count,
                STRUCT | UNION | 15 | 19 => 3 * count,
                _ => 0,
            };
            let entry = rest.split_off(..3 + trailing_words)?;
            if kind(entry)? == STRUCT {
                btf.structures.entry(btf.name(word(entry, 0)?)?).or_insert(btf.types.len() as u32);
            }
            btf.types.push(entry);
        }
        Some(btf)
    }

    fn name(&self, offset: u32) -> Option<&'a [u8]> {
        self.names.get(offset as usize..)?.split(|&byte| byte == 0).next()
    }

    /// The byte offset of a member, or of a member's member, as in `thread.fsbase`.
    fn offset(&self, structure: &str, path: &str) -> Option<u32> {
        let start = (*self.structures.get(structure.as_bytes())?, 0);
        let (_, offset) = path.split('.').try_fold(start, |(id, base), name| {
            self.member(id, name).map(|(id, offset)| (id, base + offset))
        })?;
        Some(offset)
    }

    /// A member's type and offset, looking through qualifiers and unnamed members.
    fn member(&self, id: u32, name: &str) -> Option<(u32, u32)> {
        let entry = self.types.get(id as usize)?;
        match kind(entry)? {
            STRUCT | UNION => entry[3..].chunks(3).find_map(|member| {
                // The top byte may hold the width of a bit field.
                let id = word(member, 1)?;
                let offset = (word(member, 2)? & 0xff_ffff) / 8;
                match self.name(word(member, 0)?)? {
                    b"" => self.member(id, name).map(|(id, inner)| (id, offset + inner)),
                    found => (found == name.as_bytes()).then_some((id, offset)),
                }
            }),
            8..=11 | 18 => self.member(word(entry, 2)?, name),
            _ => None,
        }
    }
}
