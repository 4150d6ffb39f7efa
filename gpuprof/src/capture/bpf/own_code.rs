//! Finds gpuprof's own functions in its file, so that they can be probed.

use std::fs::File;

use anyhow::{Context, Result};

use crate::native::Mappings;

/// Our own executable, and the offsets of these functions in it.
pub fn own_code<const N: usize>(functions: [*const (); N]) -> Result<(File, [u64; N])> {
    let mappings = Mappings::read(std::process::id())?;
    let mut offsets = functions.map(|function| function as u64);
    for offset in &mut offsets {
        let mapping = mappings.find(*offset).context("gpuprof's own code is not mapped")?;
        *offset = mapping.file_offset(*offset);
    }
    Ok((File::open("/proc/self/exe")?, offsets))
}
