//! Fuzz targets for the data that the agent reads from a job.

use std::{fs::File, io::Write};

use bytemuck::Zeroable;
use gpuprof_common::{events::Registers, specs::ProbeSpec};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{
    access::JobFile,
    capture,
    cuda::{self, ioctl_structs},
    native::{self, Mapping, Mappings, Modules},
    probes::{self, LIBCUDA, Pointee},
    python::{InterpreterFinder, LineFormat, Lines},
    recording::{self, Checkpoint, Process, Record, SECOND, Segment},
    text,
};

/// A shared library, which is searched, probed, symbolized and unwound.
pub fn elf(bytes: &[u8]) {
    const START: u64 = 1 << 32;
    let mut file = File::from(memfd_create("elf", MemfdFlags::empty()).unwrap());
    file.write_all(bytes).unwrap();
    let file = JobFile::local(file).unwrap();
    let _ = LIBCUDA.probe_sites(&file);

    let end = START + bytes.len() as u64;
    let path = "libpython3.so".into();
    let mut mapping =
        Mapping { start: START, end, offset: 0, inode: 0, path, is_deleted: false, module: None };
    mapping.module = Modules::default().add(file, &mapping);
    let mut mappings = Mappings::default();
    mappings.insert(mapping);
    InterpreterFinder::default().search(std::process::id(), &mappings);

    let module = mappings.find(START).and_then(|mapping| mapping.module.as_ref());
    module.into_iter().for_each(|module| cuda::Stubs::default().prepare(module));
    let code = module.and_then(|module| module.layout()?.section(".text"));
    for address in code.into_iter().flat_map(|code| code.addresses().step_by(13).take(24)) {
        let registers = Registers { ip: START.wrapping_add(address), sp: 8, ..Zeroable::zeroed() };
        // A short stack, each word of which returns to the same place.
        let read = |word: u64| (word < 128).then_some(registers.ip);
        for frame in native::unwind(&mappings, &registers, read).frames {
            if let Some(module) = frame.module
                && let Some(code) = module.function_code(frame.address)
            {
                module.function_at(frame.address);
                for call in code.calls().take(8) {
                    module.callee(call);
                    let address =
                        call.argument(0, &|_| true).and_then(|value| module.address_of(value));
                    address.and_then(|address| module.text_at(address));
                }
            }
        }
    }
}

pub fn probe_site(code: &[u8]) {
    assert!(probes::probe_site::choose(code, false).is_none_or(|site| site < code.len() as u64));
}

pub fn symbol(bytes: &[u8]) {
    cuda::kernel_frame(&text::from_bytes(bytes));
}

/// A line table. Cutting it short must not change any line that it still gives.
pub fn lines(table: &[u8]) {
    for format in [LineFormat::Increments, LineFormat::Ranges, LineFormat::Locations] {
        let whole = Lines::decode(format, 1, table, true);
        let cut = Lines::decode(format, 1, &table[..table.len() / 2], false);
        for at in (-2..256).chain([i32::MAX]) {
            assert!(
                cut.line_at(at).is_none_or(|line| Some(line) == whole.line_at(at)),
                "{format:?}"
            );
        }
    }
}

/// A byte that picks the request, one for the driver's branch, and the struct.
pub fn ioctl(bytes: &[u8]) {
    let Some((&[request, branch], rest)) = bytes.split_first_chunk() else { return };
    let specs = Vec::from_iter(ioctl_structs::specs());
    let (request, spec) = specs[usize::from(request) % specs.len()];
    let branch = (branch > 0).then(|| 450 + u32::from(branch));
    let outcome = ioctl_structs::Outcome::read(request, branch, &pointees(&spec, &[0], rest));
    outcome.and_then(|outcome| outcome.failure());
}

/// A function's symbol, a newline, the words of its arguments, and what those point to.
pub fn arguments(bytes: &[u8]) {
    let Some(newline) = memchr::memchr(b'\n', bytes) else { return };
    let Some(export) = LIBCUDA.export(&text::from_bytes(&bytes[..newline])) else { return };
    let Some((words, rest)) = bytes[newline + 1..].split_first_chunk::<96>() else { return };
    let values = Vec::from_iter(words.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    export.read(&values, &pointees(&export.spec(), &values, rest), true);
}

fn pointees(spec: &ProbeSpec, arguments: &[u64], bytes: &[u8]) -> Vec<Pointee> {
    let of = |capture| {
        arguments.iter().map(move |&argument| Pointee { capture, argument, bytes: bytes.into() })
    };
    spec.captures.into_iter().flat_map(of).collect()
}

/// The start of a ring. Whatever it holds, the recording must open whole.
pub fn cupti(bytes: &[u8]) {
    let process = Process { key: 1, pid: 1, ..Process::default() };
    let decoded = capture::replay_ring(bytes, &process).unwrap();
    let segment = Segment { has_operations: true, ..Segment::default() };
    let last = Checkpoint { time: 2 * SECOND, is_last: true, ..Checkpoint::default() };
    let start = [Record::Segment(segment), Record::Process(process)];
    let records = [&start[..], &decoded, &[Record::Checkpoint(last)]].concat();

    let mut file = Vec::new();
    let mut count = 0;
    let mut writer = recording::Writer::new(&mut file).unwrap();
    records.iter().for_each(|record| writer.write(record).unwrap());
    assert!(recording::read(&*file, |_| count += 1).unwrap().is_none());
    assert_eq!(count, records.len());
    super::files::render_outputs(&records, bytes);
}
