//! The copies of libcuda that have probes on them.

use std::fs::File;

use anyhow::{Result, bail, ensure};
use gpuprof_common::recipes::{key_of_probe, key_shift};
use rustc_hash::{FxHashMap, FxHashSet};

use super::bpf::Bpf;
use crate::{
    cuda::{self, Export, Role},
    native::{FileId, Mapping, Mappings},
};

#[derive(Default)]
pub struct Drivers {
    /// The functions of each copy, by the file offsets of their probes.
    probed: FxHashMap<FileId, FxHashMap<u64, Export>>,
    /// Why others have none, to be said again for each process that maps one.
    failed: FxHashMap<FileId, String>,
    /// The inode numbers that the program has each copy's recipes under.
    described: FxHashSet<(FileId, u64)>,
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
            let is_launch = |offset: &u64| sites[offset].function.role == Role::LaunchKernel;
            let (launches, others): (Vec<_>, Vec<_>) = sites.keys().copied().partition(is_launch);
            // First, since a failure may leave some of the probes on.
            self.probed.insert(id, sites);
            self.describe(id, id.inode, bpf)?;
            bpf.probe_driver(file, &others, launches)
        });
        probed
            .map(|()| true)
            .inspect_err(|error| drop(self.failed.insert(id, format!("{error:#}"))))
    }

    /// As [`Self::probe`], for a copy that a process has mapped.
    pub fn probe_mapped(
        &mut self,
        pid: u32,
        mapping: &Mapping,
        file: &File,
        bpf: &mut Bpf,
    ) -> Result<bool> {
        bpf.set_key_shift(pid, Some(key_shift(mapping.inode, mapping.offset, mapping.start)));
        let is_new = self.probe(file, bpf)?;
        // Overlay file systems can give one file two inode numbers.
        self.describe(FileId::of(file)?, mapping.inode, bpf).map(|()| is_new)
    }

    fn describe(&mut self, id: FileId, inode: u64, bpf: &mut Bpf) -> Result<()> {
        if self.described.insert((id, inode)) {
            for (&offset, export) in &self.probed[&id] {
                bpf.set_recipe(key_of_probe(inode, offset), export.recipe())?;
            }
        }
        Ok(())
    }

    /// Whether every libcuda among `mappings` has been probed.
    pub fn cover(&self, mappings: &Mappings) -> bool {
        let mut mapped = mappings.iter().filter(|mapping| cuda::is_driver(mapping.name()));
        mapped.all(|mapping| self.probed.keys().any(|id| id.inode == mapping.inode))
    }

    /// The function whose probe is at `address` in `mapping`.
    pub fn export_at(&self, mapping: &Mapping, address: u64) -> Option<Export> {
        let offset = mapping.file_offset(address);
        let mut candidates =
            self.probed.iter().filter_map(|(id, sites)| Some((id.inode, *sites.get(&offset)?)));
        let same_file = candidates.clone().find(|&(inode, _)| inode == mapping.inode);
        // It may have another number here.
        let agreed = || candidates.next().filter(|a| candidates.all(|b| a.1 == b.1));
        same_file.or_else(agreed).map(|(_, export)| export)
    }
}
