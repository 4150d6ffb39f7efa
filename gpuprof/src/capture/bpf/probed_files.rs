//! The copies of the probed libraries that have probes on them.
//!
//! A probe is on an inode, which may be reached as many files: through several overlays, or after a
//! `touch`. Two probes there would report each call twice.

use anyhow::{Context, Error, Result, ensure};
use gpuprof_common::specs::{ProbeSpec, key_of_probe, key_shift, spec_flag};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{program::Bpf, real_inode::RealInode, uprobes::Site};
use crate::{
    access::{self, JobFile},
    native::{FileId, Mapping, Mappings, Modules},
    probes::{self, Export, Frequency, Hook, Installed, Library},
};

pub struct ProbedFiles {
    /// A hook that is to get no probe.
    pub unwanted: Option<Hook>,
    libraries: &'static [&'static Library],
    inodes: Vec<ProbedInode>,
    /// Each file's index in `inodes`, or why it has none, to be said for each process that maps it.
    files: FxHashMap<FileId, Result<usize, String>>,
}

/// One copy of a library.
struct ProbedInode {
    library: &'static Library,
    /// `None` if the kernel would not say.
    real: Option<RealInode>,
    /// Its functions, by the file offsets of their probes.
    sites: FxHashMap<u64, Export>,
    /// The inode numbers that it has been seen under. Files on other devices may have them too.
    numbers: FxHashSet<u64>,
    /// Why it lacks some or all of its probes.
    failure: Option<String>,
}

impl Default for ProbedFiles {
    fn default() -> Self {
        Self::new(probes::LIBRARIES)
    }
}

impl ProbedFiles {
    /// `libraries` must be those that the eBPF program was started for.
    pub(super) fn new(libraries: &'static [&'static Library]) -> Self {
        Self { unwanted: None, libraries, inodes: Vec::new(), files: FxHashMap::default() }
    }

    /// Probes the copy of each library that the loader would take.
    pub fn probe_installed(&mut self, installed: Vec<Installed>, bpf: &mut Bpf) {
        for Installed { library, files } in installed {
            for (path, file) in files {
                match self.probe_once(library, &file, bpf) {
                    Ok(_) => break,
                    // The loader would skip a 32-bit one too.
                    Err(error) => log::debug!("not probing {}: {error:#}", path.display()),
                }
            }
        }
    }

    /// Probes a copy that a process has mapped. Returns false if it had its probes already.
    pub fn probe_mapped(
        &mut self,
        pid: u32,
        mapping: &Mapping,
        file: &JobFile,
        bpf: &mut Bpf,
    ) -> Result<bool> {
        let (position, library) = self.library_of(mapping).context("it is no probed library")?;
        let known = self.inodes.len();
        let shift = |number| key_shift(number, mapping.offset, mapping.start);
        // Its calls may come as soon as the first probe is on, which is before it has an index.
        if !self.files.contains_key(&FileId::of(file)) {
            bpf.add_key_shift(pid, position, shift(FileId::of(file).inode));
        }
        let index = self.probe_once(library, file, bpf)?;
        bpf.add_key_shift(pid, position, shift(unique_number(index)));
        // Overlay file systems can give one file two inode numbers.
        self.add_number(index, mapping.inode, bpf)?;
        Ok(index == known)
    }

    /// The library that is mapped there, with its position in the list.
    fn library_of(&self, mapping: &Mapping) -> Option<(u32, &'static Library)> {
        let mut libraries = (0..).zip(self.libraries.iter().copied());
        libraries.find(|(_, library)| library.matches(mapping.name()))
    }

    /// Returns the file's index in `inodes`.
    fn probe_once(
        &mut self,
        library: &'static Library,
        file: &JobFile,
        bpf: &mut Bpf,
    ) -> Result<usize> {
        let id = FileId::of(file);
        if !self.files.contains_key(&id) {
            let sites = access::if_answered(|| {
                let mut sites = library.probe_sites(file)?;
                sites.retain(|_, export| {
                    export.function.role.hook().is_none_or(|hook| Some(hook) != self.unwanted)
                });
                // The kernel would wait for these pages, with no deadline.
                sites.keys().try_for_each(|&offset| file.fetch(&mut [0], offset).map(drop))?;
                Ok(sites)
            });
            let sites: Result<_> = sites.context(access::NO_ANSWER)?;
            let index = sites.and_then(|sites| self.find_or_add(library, file, sites, bpf));
            let index = index.map_err(|error| format!("{error:#}"));
            self.files.insert(id, index);
        }
        let index = self.files[&id].clone().map_err(Error::msg)?;
        self.inodes[index].failure.clone().map_or(Ok(index), |why| Err(Error::msg(why)))
    }

    fn find_or_add(
        &mut self,
        library: &'static Library,
        file: &JobFile,
        sites: FxHashMap<u64, Export>,
        bpf: &mut Bpf,
    ) -> Result<usize> {
        let id = FileId::of(file);
        let is_useful = !sites.is_empty() || library.is_framework();
        ensure!(is_useful, "it exports none of {}'s functions", library.name);
        let real = bpf.real_inode(file.handle()).inspect_err(|error| log::debug!("{error:#}")).ok();
        let is_same = |known: &ProbedInode| match real.zip(known.real) {
            Some((ours, theirs)) => ours == theirs,
            // Overlays mostly keep the number of the inode below.
            None => known.numbers.contains(&id.inode) && known.sites == sites,
        };
        if let Some(index) = self.inodes.iter().position(is_same) {
            ensure!(self.inodes[index].sites == sites, "it was overwritten while it had probes");
            return self.add_number(index, id.inode, bpf).map(|()| index);
        }

        log::debug!("probing {} functions of {}", sites.len(), library.name);
        let index = self.inodes.len();
        let mut wanted = Vec::new();
        for (&offset, &export) in &sites {
            bpf.set_spec(key_of_probe(unique_number(index), offset), spec_of(export, bpf))?;
            let needs_return = export.function.role.needs_return();
            wanted.push(Site { offset, frequency: export.frequency(), needs_return });
        }
        // The rare calls are those that later ones depend on, so they are probed first.
        wanted.sort_by_key(|site| site.frequency);
        let numbers = FxHashSet::default();
        self.inodes.push(ProbedInode { library, real, sites, numbers, failure: None });
        self.add_number(index, id.inode, bpf)?;
        let probed = bpf.probe_file(file.handle(), &wanted);
        self.inodes[index].failure = probed.err().map(|error| format!("{error:#}"));
        Ok(index)
    }

    /// From a process's `mmap` until we have seen it, the program finds specs by the inode's number.
    fn add_number(&mut self, index: usize, number: u64, bpf: &mut Bpf) -> Result<()> {
        if self.inodes[index].numbers.insert(number) {
            for &offset in self.inodes[index].sites.keys() {
                let export = unambiguous_export(self.with_number(number), offset);
                let spec = export.map(|export| spec_of(export, bpf)).unwrap_or_default();
                bpf.set_spec(key_of_probe(number, offset), spec)?;
            }
        }
        Ok(())
    }

    fn with_number(&self, number: u64) -> impl Iterator<Item = &ProbedInode> {
        self.inodes.iter().filter(move |inode| inode.numbers.contains(&number))
    }

    /// Whether the launch functions can be read. The kernel would wait for them to set probes there.
    pub fn can_read_launches(&self, modules: &Modules) -> bool {
        let fetch = |(id, index): (&FileId, &Result<usize, String>)| {
            let (Some(module), &Ok(index)) = (modules.get(id), index) else { return };
            let sites = self.inodes[index].sites.iter();
            for (&offset, _) in sites.filter(|(_, export)| export.frequency() == Frequency::Launch)
            {
                let _ = module.file.fetch(&mut [0], offset);
            }
        };
        access::if_answered(|| self.files.iter().for_each(fetch)).is_some()
    }

    /// Whether each of the libraries that is among `mappings` has its probes.
    pub fn cover(&self, mappings: &Mappings) -> bool {
        let mut mapped = mappings.iter().filter(|mapping| self.library_of(mapping).is_some());
        mapped.all(|mapping| self.with_number(mapping.inode).next().is_some())
    }

    /// The hooks that have probes in this copy of a library.
    pub fn hooks_in(&self, mapping: &Mapping) -> Vec<Hook> {
        let copies = self.with_number(mapping.inode);
        let copies = copies.filter(|inode| inode.library.matches(mapping.name()));
        let exports = copies.flat_map(|inode| inode.sites.values());
        exports.filter_map(|export| export.function.role.hook()).collect()
    }

    /// The function whose probe is at `address` in `mapping`.
    pub fn export_at(&self, mapping: &Mapping, address: u64) -> Option<Export> {
        let offset = mapping.file_offset(address);
        let index = mapping.module.as_ref().and_then(|module| self.files.get(&module.id));
        let of_file = index.and_then(|index| self.inodes[*index.as_ref().ok()?].sites.get(&offset));
        let of_any_copy = || {
            // A link may have given the file a name that is no library's.
            let is_renamed = self.library_of(mapping).is_none();
            let is_copy =
                |inode: &&ProbedInode| is_renamed || inode.library.matches(mapping.name());
            unambiguous_export(self.inodes.iter().filter(is_copy), offset)
        };
        // Calls through a new overlay come before we have looked at its file.
        of_file
            .copied()
            .or_else(|| unambiguous_export(self.with_number(mapping.inode), offset))
            .or_else(of_any_copy)
    }
}

/// Takes the place of an inode's number, which may be ambiguous, once we know a process's copy.
fn unique_number(index: usize) -> u64 {
    u64::MAX - index as u64
}

/// The function at `offset`, unless these files have different ones there.
fn unambiguous_export<'a>(
    inodes: impl Iterator<Item = &'a ProbedInode>,
    offset: u64,
) -> Option<Export> {
    let mut exports = inodes.filter_map(|inode| inode.sites.get(&offset));
    exports.next().filter(|&first| exports.all(|other| other == first)).copied()
}

fn spec_of(export: Export, bpf: &Bpf) -> ProbeSpec {
    let mut spec = export.spec();
    if !bpf.sees_return_of(export) {
        spec.flags |= spec_flag::SKIPS_RETURN;
    }
    spec
}
