//! Links that hold many uprobes each, from Linux 6.6. They attach and close a hundred times faster.
//!
//! They need a program loaded for the purpose, which aya 0.14 cannot do. So this relocates the
//! object once more, against the maps that aya made, and calls `bpf()` itself.

use std::{
    ffi::{CStr, CString},
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
};

use anyhow::{Context, Result, bail};
use aya::{Ebpf, maps::Map};
use aya_obj::{
    Object,
    generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_type},
};

const ATTACH_TYPE: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
/// `BPF_TRACE_UPROBE_SESSION`, which aya's bindings lack.
const SESSION: u32 = 57;
const RETURN_PROBE: u32 = 1;

/// The programs that each place gets, in the order to attach them.
pub struct MultiUprobes(Vec<Hook>);

struct Hook {
    program: OwnedFd,
    attach_type: u32,
    flags: u32,
}

impl MultiUprobes {
    /// Fails on a kernel that has no such links.
    pub fn load(code: &[u8], ebpf: &Ebpf, sees_returns: bool) -> Result<Self> {
        let mut object = Object::parse(code)?;
        let features = aya::features().btf().context("the kernel takes no BTF")?;
        let btf =
            load_btf(&object.fixup_and_sanitize_btf(features)?.context("no BTF")?.to_bytes())?;

        let definitions = std::mem::take(&mut object.maps);
        let mut maps = Vec::new();
        for (name, definition) in &definitions {
            let Some(
                Map::Array(map)
                | Map::HashMap(map)
                | Map::LruHashMap(map)
                | Map::PerCpuArray(map)
                | Map::RingBuf(map),
            ) = ebpf.map(name)
            else {
                bail!("the map {name} is missing, or of an unexpected type");
            };
            maps.push((name.as_str(), map.fd().as_fd().as_raw_fd(), definition));
        }
        let text_sections = object.functions.keys().map(|&(section, _)| section).collect();
        object.relocate_maps(maps.into_iter(), &text_sections)?;
        object.relocate_calls(&text_sections)?;

        let hook = |name, attach_type, flags| {
            let program = load_program(&object, name, attach_type, &btf)?;
            let hook = Hook { program, attach_type, flags };
            // A kernel that knows these links gets as far as objecting to a folder as the file.
            match link(&hook, c"/", &[0]) {
                Err(error) if error.raw_os_error() == Some(libc::EBADF) => Ok(hook),
                other => bail!("the kernel has no links of type {attach_type} ({other:?})"),
            }
        };
        // The smallest program shows soonest what the kernel lacks.
        let on_return = hook("on_return", ATTACH_TYPE, RETURN_PROBE)?;
        if sees_returns && hook("on_return", SESSION, 0).is_ok() {
            return Ok(Self(vec![hook("on_session", SESSION, 0)?]));
        }
        // Returns go on first, so that no call is seen to start and never to end.
        let hooks = sees_returns.then_some(on_return).into_iter();
        Ok(Self(hooks.chain([hook("on_call", ATTACH_TYPE, 0)?]).collect()))
    }

    pub fn is_session(&self) -> bool {
        self.0[0].attach_type == SESSION
    }

    pub fn attach(&self, file: &File, offsets: &[u64]) -> Result<Vec<OwnedFd>> {
        let path = CString::new(super::uprobes::path_of(file))?;
        Ok(self.0.iter().map(|hook| link(hook, &path, offsets)).collect::<io::Result<_>>()?)
    }
}

fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    let mut attributes = zeroed();
    attributes.__bindgen_anon_7.btf = btf.as_ptr() as u64;
    attributes.__bindgen_anon_7.btf_size = btf.len() as u32;
    // SAFETY: `btf` outlives the call.
    unsafe { bpf(bpf_cmd::BPF_BTF_LOAD, &mut attributes) }
}

fn load_program(object: &Object, name: &str, attach_type: u32, btf: &OwnedFd) -> Result<OwnedFd> {
    let program = object.programs.get(name).context("no such program")?;
    let function = &object.functions[&program.function_key()];
    let function_types = function.func_info.func_info_bytes();

    let mut attributes = zeroed();
    // SAFETY: every member of the union is plain integers.
    let load = unsafe { &mut attributes.__bindgen_anon_3 };
    load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
    load.expected_attach_type = attach_type;
    load.insns = function.instructions.as_ptr() as u64;
    load.insn_cnt = function.instructions.len() as u32;
    load.license = program.license.as_ptr() as u64;
    load.prog_btf_fd = btf.as_raw_fd() as u32;
    load.func_info = function_types.as_ptr() as u64;
    load.func_info_cnt = function.func_info.len() as u32;
    load.func_info_rec_size = function.func_info_rec_size as u32;
    for (letter, byte) in load.prog_name.iter_mut().zip(name.bytes()) {
        *letter = byte as _;
    }
    // SAFETY: all that it points to outlives the call.
    unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }.with_context(|| format!("load {name}"))
}

fn link(hook: &Hook, path: &CStr, offsets: &[u64]) -> io::Result<OwnedFd> {
    let mut attributes = zeroed();
    attributes.link_create.__bindgen_anon_1.prog_fd = hook.program.as_raw_fd() as u32;
    attributes.link_create.attach_type = hook.attach_type;
    // SAFETY: every member of the union is plain integers.
    let probes = unsafe { &mut attributes.link_create.__bindgen_anon_3.uprobe_multi };
    probes.path = path.as_ptr() as u64;
    probes.offsets = offsets.as_ptr() as u64;
    probes.cnt = offsets.len() as u32;
    probes.flags = hook.flags;
    // SAFETY: `path` and `offsets` outlive the call.
    unsafe { bpf(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }
}

fn zeroed() -> bpf_attr {
    // SAFETY: it is plain integers.
    unsafe { std::mem::zeroed() }
}

/// # Safety
///
/// The addresses in `attributes` must be valid, and `command` must return a descriptor.
unsafe fn bpf(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: as the caller promised.
    match unsafe { libc::syscall(libc::SYS_bpf, command as i32, attributes, size_of::<bpf_attr>()) }
    {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }),
    }
}
