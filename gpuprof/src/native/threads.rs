//! What `/proc` tells of a thread, without stopping it.
//!
//! The files are parsed here, since a thread's name may hold any bytes, and polling reads them
//! too often for procfs, which parses every field.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
};

use gpuprof_common::{events::Registers, maps::ARM64_ROBUST_LIST, python::Memory};

use super::code::IS_ARM64;
use crate::text;

/// glibc's thread control block starts at the thread pointer. Its alignment, and a bound on its size.
const TCB_ALIGNMENT: u64 = 64;
const MAX_TCB_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

impl Task {
    /// The threads of a process, zombies too.
    pub fn all_of(pid: u32) -> impl Iterator<Item = Self> {
        numbered_entries(&format!("/proc/{pid}/task")).map(move |tid| Self { pid, tid })
    }

    /// The living threads of a process.
    pub fn living_in(pid: u32) -> impl Iterator<Item = Self> {
        Self::all_of(pid).filter(|task| task.state().is_some())
    }

    fn path(self, name: &str) -> String {
        format!("/proc/{}/task/{}/{name}", self.pid, self.tid)
    }

    /// The kernel's name for it.
    pub fn name(self) -> Option<String> {
        Some(text::from_bytes(fs::read(self.path("comm")).ok()?.strip_suffix(b"\n")?))
    }

    /// Its id in its own PID namespace.
    pub fn inner_id(self) -> Option<u32> {
        let status = text::from_bytes(&fs::read(self.path("status")).ok()?);
        let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"))?;
        ids.split_whitespace().next_back()?.parse().ok()
    }

    /// The letter that `ps` shows. `None` once it has ended.
    pub fn state(self) -> Option<u8> {
        let stat = fs::read(self.path("stat")).ok()?;
        let after_name = stat.iter().rposition(|&byte| byte == b')')?;
        stat.get(after_name + 2).copied().filter(|state| !b"ZX".contains(state))
    }

    /// Its state, with its registers if it is asleep.
    pub fn state_and_registers(self) -> Option<(u8, Option<Registers>)> {
        let mut state = 0;
        // It may wake between the two reads.
        for _ in 0..4 {
            state = self.state()?;
            let registers = (state != b'R').then(|| self.registers()).flatten();
            if state == b'R' || registers.is_some() {
                return Some((state, registers));
            }
        }
        Some((state, None))
    }

    /// `None` while it runs. The kernel tells neither frame pointer nor link register.
    fn registers(self) -> Option<Registers> {
        let line = fs::read_to_string(self.path("syscall")).ok()?;
        let mut fields = line.split_whitespace();
        let syscall = fields.next()?.parse().ok()?;
        let hex = |field: &str| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok();
        let words: Vec<_> = fields.map(hex).collect::<Option<_>>()?;
        let (arguments, &[sp, ip]) = words.split_last_chunk()?;
        let arguments = arguments.first_chunk().copied().unwrap_or_default();
        Some(Registers { ip, sp, bp: 0, link: 0, syscall, arguments })
    }

    /// The kernel's functions under it, innermost first. Only root may read them.
    pub fn kernel_functions(self) -> Vec<String> {
        let listing = fs::read_to_string(self.path("stack")).unwrap_or_default();
        let function = |line: &str| Some(line.split_once("] ")?.1.split(['+', '.']).next()?.into());
        listing.lines().filter_map(function).collect()
    }

    /// Its `pthread_t`, which is also Python's ident for it.
    ///
    /// glibc registers a list head inside each thread's control block, and the kernel tells its address.
    /// Unlike the id in a thread's state, that works before 3.11 and across PID namespaces.
    pub fn pointer(self, memory: &impl Memory) -> Option<u64> {
        let mut head = 0u64;
        let mut length = 0usize;
        // SAFETY: the call writes one word through each pointer.
        unsafe { libc::syscall(libc::SYS_get_robust_list, self.tid, &mut head, &mut length) };
        if IS_ARM64 {
            return head.checked_sub(ARM64_ROBUST_LIST);
        }
        let last = head.checked_sub(1)? / TCB_ALIGNMENT * TCB_ALIGNMENT;
        let mut starts =
            (last.checked_sub(MAX_TCB_BYTES)?..=last).rev().step_by(TCB_ALIGNMENT as usize);
        // The block holds its own address twice.
        starts.find(|&start| {
            [0, 16].iter().all(|&offset| memory.word(start.wrapping_add(offset)) == Some(start))
        })
    }

    /// Opens its `schedstat`, which some kernels lack.
    pub fn turns(self) -> Option<TurnCounter> {
        File::open(self.path("schedstat")).ok().map(TurnCounter)
    }
}

/// A thread's open `schedstat`. It stays with the thread, should its id be reused.
pub struct TurnCounter(File);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SchedulerStats {
    /// How often it has been given a CPU.
    timeslices: u64,
    /// The nanoseconds that it has spent in the run queue.
    pub delay: u64,
}

impl TurnCounter {
    pub fn read(&self) -> Option<SchedulerStats> {
        let mut line = [0; 80];
        let length = self.0.read_at(&mut line, 0).ok()?;
        let mut numbers = str::from_utf8(&line[..length]).ok()?.split_whitespace().map(str::parse);
        let delay = numbers.nth(1)?.ok()?;
        let timeslices = numbers.next()?.ok()?;
        (timeslices > 0).then_some(SchedulerStats { timeslices, delay })
    }
}

/// The ids in a folder of `/proc`.
pub fn numbered_entries(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}
