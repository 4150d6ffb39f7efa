//! The former paths of what is now in `probes`.

use std::{ffi::OsString, path::PathBuf};

use rustc_hash::FxHashMap;

pub use crate::probes::{
    Arguments, Backlog, End, Export, FULL_QUEUE, Pointee, Role, SLOW_CALL_TIME, Waits,
    is_staged_upload, longest_copy_time, probe_site,
};
use crate::{access::JobFile, probes::LIBCUDA};

impl Export {
    pub fn of_symbol(symbol: &str) -> Option<Self> {
        LIBCUDA.export(symbol)
    }
}

pub fn probe_sites(file: &JobFile) -> anyhow::Result<FxHashMap<u64, Export>> {
    LIBCUDA.probe_sites(file)
}

pub fn find_driver(folders: Option<OsString>) -> impl Iterator<Item = (PathBuf, JobFile)> {
    LIBCUDA.find_installed(folders)
}
