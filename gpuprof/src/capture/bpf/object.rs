//! The eBPF object file, and the programs and maps in it.

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Map, MapError},
    programs::{Program, ProgramError},
};

#[cfg(target_arch = "x86_64")]
pub static CODE: &[u8] = aya::include_bytes_aligned!("../../../ebpf/x86_64.bpf.o");
#[cfg(target_arch = "aarch64")]
pub static CODE: &[u8] = aya::include_bytes_aligned!("../../../ebpf/aarch64.bpf.o");

pub fn program<'a, T>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut T>
where
    &'a mut T: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(ebpf.program_mut(name).with_context(|| format!("no program {name}"))?.try_into()?)
}

pub fn take_map<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T> {
    Ok(ebpf.take_map(name).with_context(|| format!("no map {name}"))?.try_into()?)
}
