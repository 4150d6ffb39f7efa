//! A file of the job's, open either in this process or in a helper.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::{fd::AsFd, unix::fs::FileExt},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytemuck::Zeroable;

use super::{
    FileStat,
    block_cache::{self, BLOCK_BYTES},
    helper::Helper,
    protocol::{MAX_PAYLOAD_BYTES, Request, opcode},
    syscalls,
};

pub struct JobFile {
    /// Only `O_PATH` if a helper has the file, since closing any other kind may hang.
    handle: File,
    /// As of when it was opened.
    pub facts: FileStat,
    /// The helper, and the file's id there.
    remote: Option<(Arc<Helper>, u64)>,
}

impl JobFile {
    /// Takes a file that is open already, and cannot hang.
    pub fn local(file: File) -> io::Result<Self> {
        Ok(Self { facts: FileStat::of(&file)?, handle: file, remote: None })
    }

    pub(super) fn open_here(found: &File) -> io::Result<Self> {
        let (handle, facts) = syscalls::open_regular(found)?;
        Ok(Self { handle, facts, remote: None })
    }

    pub(super) fn open_in(helper: &Arc<Helper>, found: &File) -> io::Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let request = Request { opcode: opcode::OPEN, file: id, ..Default::default() };
        // Made before the request, so that dropping it closes a file that opens after the timeout.
        let remote = Some((helper.clone(), id));
        let mut file = Self { handle: found.try_clone()?, facts: FileStat::zeroed(), remote };
        helper.ask(request, (&[], Some(found.as_fd())), bytemuck::bytes_of_mut(&mut file.facts))?;
        Ok(file)
    }

    /// A descriptor that identifies the file, as for attaching a probe. It may not be readable.
    pub fn handle(&self) -> &File {
        &self.handle
    }

    pub fn facts_now(&self) -> io::Result<FileStat> {
        let mut facts = FileStat::zeroed();
        match self.ask(opcode::STAT, 0, bytemuck::bytes_of_mut(&mut facts)) {
            Some(asked) => asked.map(|_| facts),
            None => FileStat::of(&self.handle),
        }
    }

    /// As `read_at`, but it always asks the file system.
    pub fn fetch(&self, into: &mut [u8], position: u64) -> io::Result<usize> {
        self.ask(opcode::READ, position, into)
            .unwrap_or_else(|| self.handle.read_at(into, position))
    }

    /// Reads it from the start, and no further than the length that it was opened with.
    pub fn reader(&self) -> impl Read + Seek {
        Reader { file: self, position: 0 }
    }

    /// `None` if no helper has the file.
    fn ask(&self, opcode: u64, position: u64, into: &mut [u8]) -> Option<io::Result<usize>> {
        let (helper, file) = self.remote.as_ref()?;
        let length = into.len().min(MAX_PAYLOAD_BYTES) as u64;
        let request = Request { opcode, file: *file, position, length };
        Some(helper.ask(request, (&[], None), into).map(|reply| reply.length))
    }
}

impl FileExt for JobFile {
    fn read_at(&self, into: &mut [u8], position: u64) -> io::Result<usize> {
        match self.remote {
            Some((_, id)) if into.len() < BLOCK_BYTES => {
                block_cache::read(id, into, position, |block, start| self.fetch(block, start))
            }
            _ => self.fetch(into, position),
        }
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Drop for JobFile {
    fn drop(&mut self) {
        if let Some((helper, id)) = &self.remote {
            helper.close(*id);
        }
    }
}

struct Reader<'a> {
    file: &'a JobFile,
    position: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let left = self.file.facts.length.saturating_sub(self.position);
        let wanted = left.min(into.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let length = self.file.read_at(&mut into[..wanted], self.position)?;
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for Reader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(distance) => self.file.facts.length.checked_add_signed(distance),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
