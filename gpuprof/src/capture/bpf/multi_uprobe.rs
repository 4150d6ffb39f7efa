//! Links that hold many uprobes each, from Linux 6.6. They attach and close a hundred times faster.
//!
//! They need a program loaded for the purpose, which aya 0.14 cannot do. So this relocates the
//! object once more, against the maps that aya made, and calls `bpf()` itself.

use std::{
    ffi::CStr,
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use anyhow::{Context, Result, bail};
use aya::{Ebpf, maps::Map};
use aya_obj::{
    Object,
    generated::{bpf_attach_type, bpf_cmd, bpf_prog_type},
};

use super::{
    hook::{Hook, HookKind},
    syscall,
};

const ATTACH_TYPE: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
/// `BPF_TRACE_UPROBE_SESSION`, which aya's bindings lack.
const SESSION: u32 = 57;
const RETURN_PROBE: u32 = 1;

pub struct Loader {
    object: Object,
    btf: OwnedFd,
}

impl Loader {
    pub fn new(code: &[u8], ebpf: &Ebpf) -> Result<Self> {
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
        Ok(Self { object, btf })
    }

    /// Fails on a kernel that has no such links.
    pub fn load(&self, kind: HookKind) -> Result<Hook> {
        // The smallest program shows soonest what the kernel lacks.
        if kind == HookKind::Session {
            self.load_as(HookKind::Return.program(), kind)?;
        }
        self.load_as(kind.program(), kind)
    }

    fn load_as(&self, name: &str, kind: HookKind) -> Result<Hook> {
        let attach_type = attach_type(kind);
        let program = load_program(&self.object, name, attach_type, &self.btf)?;
        let hook = Hook { program, kind, is_multi: true };
        // A kernel that knows these links gets as far as objecting to a folder as the file.
        match link(&hook, c"/", &[0], &[0], None) {
            Err(error) if error.raw_os_error() == Some(libc::EBADF) => Ok(hook),
            other => bail!("the kernel has no links of type {attach_type} ({other:?})"),
        }
    }
}

fn attach_type(kind: HookKind) -> u32 {
    if kind == HookKind::Session { SESSION } else { ATTACH_TYPE }
}

fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    let mut attributes = syscall::blank_attributes();
    attributes.__bindgen_anon_7.btf = btf.as_ptr() as u64;
    attributes.__bindgen_anon_7.btf_size = btf.len() as u32;
    // SAFETY: `btf` outlives the call.
    unsafe { syscall::open(bpf_cmd::BPF_BTF_LOAD, &mut attributes) }
}

fn load_program(object: &Object, name: &str, attach_type: u32, btf: &OwnedFd) -> Result<OwnedFd> {
    let program = object.programs.get(name).context("no such program")?;
    let function = &object.functions[&program.function_key()];
    let function_types = function.func_info.func_info_bytes();

    let mut attributes = syscall::blank_attributes();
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
    unsafe { syscall::open(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }
        .with_context(|| format!("load {name}"))
}

/// There must be a cookie for each offset.
pub fn link(
    hook: &Hook,
    path: &CStr,
    offsets: &[u64],
    cookies: &[u64],
    pid: Option<u32>,
) -> io::Result<OwnedFd> {
    assert_eq!(offsets.len(), cookies.len());
    let mut attributes = syscall::blank_attributes();
    attributes.link_create.__bindgen_anon_1.prog_fd = hook.program.as_raw_fd() as u32;
    attributes.link_create.attach_type = attach_type(hook.kind);
    // SAFETY: every member of the union is plain integers.
    let probes = unsafe { &mut attributes.link_create.__bindgen_anon_3.uprobe_multi };
    probes.path = path.as_ptr() as u64;
    probes.offsets = offsets.as_ptr() as u64;
    probes.cookies = cookies.as_ptr() as u64;
    probes.cnt = offsets.len() as u32;
    probes.flags = if hook.kind == HookKind::Return { RETURN_PROBE } else { 0 };
    probes.pid = pid.unwrap_or(0);
    // SAFETY: all that it points to outlives the call.
    unsafe { syscall::open(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }
}
