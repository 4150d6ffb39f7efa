//! The copies of libcuda that have probes on them.
//!
//! A probe is on an inode, which may be reached as many files: through several overlays, or after a
//! `touch`. Two probes there would report each call twice.

use anyhow::{Context, Error, Result, ensure};
use gpuprof_common::recipes::{ProbeSpec, key_of_probe, key_shift, recipe_flag};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Bpf, RealInode, Site};
use crate::{
    access::{self, JobFile},
    cuda::{self, Export, Frequency},
    native::{FileId, Mapping, Mappings, Modules},
};

#[derive(Default)]
pub struct Drivers {
    libraries: Vec<Library>,
    /// The index of each file's library, or why it has none, to be said for each process that maps it.
    files: FxHashMap<FileId, Result<usize, String>>,
}

struct Library {
    /// `None` if the kernel would not say.
    inode: Option<RealInode>,
    /// Its functions, by the file offsets of their probes.
    sites: FxHashMap<u64, Export>,
    /// The inode numbers that it has been seen under. Files on other devices may have them too.
    numbers: FxHashSet<u64>,
    /// Why it lacks some or all of its probes.
    failure: Option<String>,
}

impl Drivers {
    /// Probes this copy, and returns false if that had been done before.
    pub fn probe(&mut self, file: &JobFile, bpf: &mut Bpf) -> Result<bool> {
        let known = self.libraries.len();
        Ok(self.library_of(file, bpf)? == known)
    }

    /// As [`Self::probe`], for a copy that a process has mapped.
    pub fn probe_mapped(
        &mut self,
        pid: u32,
        mapping: &Mapping,
        file: &JobFile,
        bpf: &mut Bpf,
    ) -> Result<bool> {
        let known = self.libraries.len();
        let shift = |number| Some(key_shift(number, mapping.offset, mapping.start));
        // Until its library is known, as its calls may come as soon as the first probe is on.
        if !self.files.contains_key(&FileId::of(file)) {
            bpf.set_key_shift(pid, shift(FileId::of(file).inode));
        }
        let index = self.library_of(file, bpf)?;
        bpf.set_key_shift(pid, shift(own_number(index)));
        // Overlay file systems can give one file two inode numbers.
        self.add_number(index, mapping.inode, bpf)?;
        Ok(index == known)
    }

    fn library_of(&mut self, file: &JobFile, bpf: &mut Bpf) -> Result<usize> {
        let id = FileId::of(file);
        if !self.files.contains_key(&id) {
            let sites = access::if_answered(|| {
                let sites = cuda::probe_sites(file)?;
                // The kernel would wait for these pages, with no deadline.
                sites.keys().try_for_each(|&offset| file.fetch(&mut [0], offset).map(drop))?;
                Ok(sites)
            });
            let sites: Result<_> = sites.context(access::NO_ANSWER)?;
            let index = sites.and_then(|sites| self.find_or_add(file, sites, bpf));
            let index = index.map_err(|error| format!("{error:#}"));
            self.files.insert(id, index);
        }
        let index = self.files[&id].clone().map_err(Error::msg)?;
        self.libraries[index].failure.clone().map_or(Ok(index), |why| Err(Error::msg(why)))
    }

    fn find_or_add(
        &mut self,
        file: &JobFile,
        sites: FxHashMap<u64, Export>,
        bpf: &mut Bpf,
    ) -> Result<usize> {
        let id = FileId::of(file);
        ensure!(!sites.is_empty(), "it exports none of the driver's functions");
        let inode =
            bpf.real_inode(file.handle()).inspect_err(|error| log::debug!("{error:#}")).ok();
        let is_same = |library: &Library| match inode.zip(library.inode) {
            Some((ours, theirs)) => ours == theirs,
            // Overlays mostly keep the number of the inode below.
            None => library.numbers.contains(&id.inode) && library.sites == sites,
        };
        if let Some(index) = self.libraries.iter().position(is_same) {
            ensure!(self.libraries[index].sites == sites, "it was overwritten while it had probes");
            return self.add_number(index, id.inode, bpf).map(|()| index);
        }

        log::debug!("probing {} functions of libcuda", sites.len());
        let index = self.libraries.len();
        let mut places = Vec::new();
        for (&offset, &export) in &sites {
            bpf.set_recipe(key_of_probe(own_number(index), offset), recipe(export, bpf))?;
            let needs_return = export.function.role.needs_return();
            places.push(Site { offset, frequency: export.frequency(), needs_return });
        }
        // What later calls depend on is probed first.
        places.sort_by_key(|site| site.frequency);
        self.libraries.push(Library { inode, sites, numbers: FxHashSet::default(), failure: None });
        self.add_number(index, id.inode, bpf)?;
        let probed = bpf.probe_driver(file.handle(), &places);
        self.libraries[index].failure = probed.err().map(|error| format!("{error:#}"));
        Ok(index)
    }

    /// Between a process's `mmap` and our look at it, the program finds recipes by the inode's number.
    fn add_number(&mut self, index: usize, number: u64, bpf: &mut Bpf) -> Result<()> {
        if self.libraries[index].numbers.insert(number) {
            for &offset in self.libraries[index].sites.keys() {
                let export = agreed_export(self.numbered(number), offset);
                let recipe = export.map(|export| recipe(export, bpf)).unwrap_or_default();
                bpf.set_recipe(key_of_probe(number, offset), recipe)?;
            }
        }
        Ok(())
    }

    fn numbered(&self, number: u64) -> impl Iterator<Item = &Library> {
        self.libraries.iter().filter(move |library| library.numbers.contains(&number))
    }

    /// Whether the launch functions can be read. The kernel would wait for them to set probes there.
    pub fn can_read_launches(&self, modules: &Modules) -> bool {
        let fetch = |(id, index): (&FileId, &Result<usize, String>)| {
            let (Some(module), &Ok(index)) = (modules.get(id), index) else { return };
            let sites = self.libraries[index].sites.iter();
            for (&offset, _) in sites.filter(|(_, export)| export.frequency() == Frequency::Launch)
            {
                let _ = module.file.fetch(&mut [0], offset);
            }
        };
        access::if_answered(|| self.files.iter().for_each(fetch)).is_some()
    }

    /// Whether every libcuda among `mappings` has been probed.
    pub fn cover(&self, mappings: &Mappings) -> bool {
        let mut mapped = mappings.iter().filter(|mapping| cuda::is_driver(mapping.name()));
        mapped.all(|mapping| self.numbered(mapping.inode).next().is_some())
    }

    /// The function whose probe is at `address` in `mapping`.
    pub fn export_at(&self, mapping: &Mapping, address: u64) -> Option<Export> {
        let offset = mapping.file_offset(address);
        let index = mapping.module.as_ref().and_then(|module| self.files.get(&module.id));
        let of_file =
            index.and_then(|index| self.libraries[*index.as_ref().ok()?].sites.get(&offset));
        // Calls through a new overlay come before we have looked at its file.
        of_file
            .copied()
            .or_else(|| agreed_export(self.numbered(mapping.inode), offset))
            .or_else(|| agreed_export(self.libraries.iter(), offset))
    }
}

/// What a library's recipes are under for a process that we have looked at.
fn own_number(index: usize) -> u64 {
    u64::MAX - index as u64
}

fn agreed_export<'a>(libraries: impl Iterator<Item = &'a Library>, offset: u64) -> Option<Export> {
    let mut exports = libraries.filter_map(|library| library.sites.get(&offset));
    exports.next().filter(|&first| exports.all(|other| other == first)).copied()
}

fn recipe(export: Export, bpf: &Bpf) -> ProbeSpec {
    let mut recipe = export.recipe();
    if !bpf.sees_return_of(export) {
        recipe.flags |= recipe_flag::SKIPS_RETURN;
    }
    recipe
}
