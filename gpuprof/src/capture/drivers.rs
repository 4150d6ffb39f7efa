//! The copies of libcuda that have probes on them.

use std::fs::File;

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::bpf::Bpf;
use crate::{
    cuda::{self, Function},
    native::{FileId, Mapping, Mappings},
};

#[derive(Default)]
pub struct Drivers {
    /// The functions of each copy, by the file offsets of their probes.
    probed: FxHashMap<FileId, FxHashMap<u64, &'static Function>>,
    /// Why others have none, to be said again for each process that maps one.
    failed: FxHashMap<FileId, String>,
}

impl Drivers {
    /// Probes this copy, and returns false if that had been done before.
    pub fn probe(&mut self, file: &File, bpf: &mut Bpf) -> Result<bool> {
        let id = FileId::of(file)?;
        if let Some(why) = self.failed.get(&id) {
            bail!("{why}");
        } else if self.probed.contains_key(&id) {
            return Ok(false);
        }
        let probed = cuda::probe_sites(file).and_then(|sites| {
            ensure!(!sites.is_empty(), "it exports none of the driver's functions");
            log::debug!("probing {} functions of libcuda", sites.len());
            let offsets = Vec::from_iter(sites.keys().copied());
            // First, since a failure may leave some of the probes on.
            self.probed.insert(id, sites);
            bpf.probe(file, &offsets)
        });
        probed
            .map(|()| true)
            .inspect_err(|error| drop(self.failed.insert(id, format!("{error:#}"))))
    }

    /// Whether every libcuda among `mappings` has been probed.
    pub fn cover(&self, mappings: &Mappings) -> bool {
        let mut mapped = mappings.iter().filter(|mapping| cuda::is_driver(mapping.name()));
        mapped.all(|mapping| self.probed.keys().any(|id| id.inode == mapping.inode))
    }

    /// The function whose probe is at `address` in `mapping`.
    pub fn function_at(&self, mapping: &Mapping, address: u64) -> Option<&'static Function> {
        let offset = mapping.file_offset(address);
        let mut candidates =
            self.probed.iter().filter_map(|(id, sites)| Some((id.inode, *sites.get(&offset)?)));
        let same_file = candidates.clone().find(|&(inode, _)| inode == mapping.inode);
        // Overlay file systems can give one file two inode numbers.
        let agreed = || candidates.next().filter(|a| candidates.all(|b| a.1.name == b.1.name));
        same_file.or_else(agreed).map(|(_, function)| function)
    }
}
