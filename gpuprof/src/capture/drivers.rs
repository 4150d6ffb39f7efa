//! The copies of libcuda that have probes on them.

use std::fs::File;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::bpf::Bpf;
use crate::{
    cuda::{self, Function},
    native::{FileId, Mapping, Mappings},
};

/// The functions of each copy, by the file offsets of their probes.
#[derive(Default)]
pub struct Drivers(FxHashMap<FileId, FxHashMap<u64, &'static Function>>);

impl Drivers {
    /// Probes this copy, and returns false if that had been done, or tried, before.
    pub fn probe(&mut self, file: &File, bpf: &mut Bpf) -> Result<bool> {
        let id = FileId::of(file)?;
        if self.0.contains_key(&id) {
            return Ok(false);
        }
        let sites = self.0.entry(id).or_default();
        *sites = cuda::probe_sites(file)?;
        ensure!(!sites.is_empty(), "it exports none of the driver's functions");
        log::debug!("probing {} functions of libcuda", sites.len());
        bpf.probe(file, &Vec::from_iter(sites.keys().copied()))?;
        Ok(true)
    }

    /// Whether every libcuda among `mappings` has been probed.
    pub fn cover(&self, mappings: &Mappings) -> bool {
        let mut mapped = mappings.iter().filter(|mapping| cuda::is_driver(mapping.name()));
        mapped.all(|mapping| self.0.keys().any(|id| id.inode == mapping.inode))
    }

    /// The function whose probe is at `address` in `mapping`.
    pub fn function_at(&self, mapping: &Mapping, address: u64) -> Option<&'static Function> {
        let offset = mapping.file_offset(address);
        let mut candidates =
            self.0.iter().filter_map(|(id, sites)| Some((id.inode, *sites.get(&offset)?)));
        let same_file = candidates.clone().find(|&(inode, _)| inode == mapping.inode);
        // Overlay file systems can give one file two inode numbers.
        let agreed = || candidates.next().filter(|a| candidates.all(|b| a.1.name == b.1.name));
        same_file.or_else(agreed).map(|(_, function)| function)
    }
}
