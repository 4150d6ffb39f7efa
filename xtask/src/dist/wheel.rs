//! A wheel that holds no Python: pip puts the binary itself on the path.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{AUTHORS, LICENCES, SUMMARY, VERSION, copy, files_in, set_modes};
use crate::{
    cross::{GLIBC, Machine},
    tools,
};

const PACKERS: &[&str] = &["wheel==0.45.*"];

pub fn make(
    shell: &Shell,
    machine: Machine,
    prefix: &Path,
    licence: &str,
    out: &Path,
) -> Result<()> {
    let packers = tools::venv(shell, "wheel", PACKERS)?;
    let readme = shell.read_file("README.md")?;
    let work = shell.create_temp_dir()?;
    let data = work.path().join(format!("gpuprof-{VERSION}.data"));
    copy(shell, &prefix.join("bin"), &data.join("scripts"))?;
    copy(shell, &prefix.join("share"), &data.join("data/share"))?;

    // Where tools that collect licences look for them.
    let info = data.with_extension("dist-info");
    copy(shell, &prefix.join(LICENCES), &info.join("licenses"))?;
    let mut files = files_in(shell, &info.join("licenses"))?;
    // Only text may be listed.
    files.retain(|file| file.extension().is_none_or(|suffix| suffix != "gz"));
    let files =
        String::from_iter(files.iter().map(|file| format!("License-File: {}\n", file.display())));
    let metadata = format!(
        "Metadata-Version: 2.4\n\
         Name: gpuprof\n\
         Version: {VERSION}\n\
         Summary: {SUMMARY}\n\
         Author: {AUTHORS}\n\
         License-Expression: {licence}\n\
         {files}\
         Classifier: Environment :: GPU :: NVIDIA CUDA\n\
         Classifier: Operating System :: POSIX :: Linux\n\
         Description-Content-Type: text/markdown\n\
         \n\
         {readme}"
    );
    shell.write_file(info.join("METADATA"), metadata)?;
    let tag = format!("py3-none-manylinux_{}_{}", GLIBC.replace('.', "_"), machine.name());
    let about =
        format!("Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: {tag}\n");
    shell.write_file(info.join("WHEEL"), about)?;

    let folder = work.path();
    set_modes(shell, folder)?;
    Ok(cmd!(shell, "{packers}/bin/wheel pack {folder} -d {out}").quiet().ignore_stdout().run()?)
}
