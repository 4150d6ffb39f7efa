//! Reads a ring that no job has written, for the fuzzer.

use std::{fs::File, io::Write};

use gpuprof_cupti::ring::Ring;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use super::{
    gpus::Gpus,
    listener::SharedRing,
    process::{CuptiProcess, CuptiState, Link},
};
use crate::{
    capture::sink::RecordBuffer,
    clock::Clock,
    recording::{MILLISECOND, Process, Record, SECOND},
};

/// The records of a process that has ended, and whose ring starts with these bytes.
pub fn replay_ring(start: &[u8], process: &Process) -> Option<Vec<Record>> {
    let mut file = File::from(memfd_create("ring", MemfdFlags::ALLOW_SEALING).ok()?);
    file.write_all(start).and_then(|()| file.set_len(size_of::<Ring>() as u64)).ok()?;
    fcntl_add_seals(&file, SealFlags::SHRINK).ok()?;
    let mut measured = CuptiProcess::new(process);
    measured.link = Link::Open(SharedRing::map(file.into())?);

    let sink = &mut RecordBuffer::default();
    let gpus = &mut Gpus::default();
    let clock = Clock::starting_now();
    let mut context = CuptiState {
        sink,
        gpus,
        uuid_of: &|_, _| None,
        clock,
        reached: SECOND,
        sample_period: MILLISECOND,
        has_probes: true,
    };
    measured.catch_up(None, true, &mut context);
    Some(sink.take(SECOND))
}
