//! A package for Debian and Ubuntu.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::{
    AUTHORS, DOCS, LICENCES, MAN_PAGE, VERSION, ZSH_COMPLETIONS, copy, files_in, notices, set_modes,
};
use crate::cross::{GLIBC, Machine};

const DESCRIPTION: &str = "profiler for running Python programs on NVIDIA GPUs
 gpuprof attaches to a running job, unmodified, with all its threads and
 processes. It shows which lines use the CPU, wait for the GPU, launch which
 kernels, copy how much and hold its memory, and what Python was doing while
 the GPU sat idle.";

pub fn make(shell: &Shell, machine: Machine, prefix: &Path, out: &Path) -> Result<()> {
    let work = shell.create_temp_dir()?;
    let root = work.path();
    let usr = work.path().join("usr");
    copy(shell, prefix, &usr)?;
    cmd!(shell, "gzip -9n {usr}/{MAN_PAGE}").quiet().run()?;
    // Debian's zsh looks in `site-functions` only under /usr/local.
    let functions = usr.join(ZSH_COMPLETIONS).with_file_name("");
    fs::rename(&functions, functions.with_file_name("vendor-completions"))?;
    let copyright = format!("{}\nThose files are in /usr/{LICENCES}.\n", notices::overview());
    shell.write_file(usr.join(DOCS).join("copyright"), copyright)?;
    let excuse =
        "# The symbols make a panic's backtrace readable.\nunstripped-binary-or-object *\n";
    shell.write_file(usr.join("share/lintian/overrides/gpuprof"), excuse)?;

    let _inside = shell.push_dir(root);
    let files = files_in(shell, root)?;
    let sizes = files.iter().map(|file| Ok(root.join(file).metadata()?.len().div_ceil(1024)));
    let kibibytes = sizes.sum::<Result<u64>>()?;
    shell.write_file("DEBIAN/md5sums", cmd!(shell, "md5sum {files...}").read()? + "\n")?;
    let architecture = match machine {
        Machine::X86_64 => "amd64",
        Machine::Arm64 => "arm64",
    };
    let control = format!(
        "Package: gpuprof\n\
         Version: {VERSION}\n\
         Architecture: {architecture}\n\
         Maintainer: {AUTHORS}\n\
         Installed-Size: {kibibytes}\n\
         Depends: libc6 (>= {GLIBC}), libgcc-s1 | libgcc1\n\
         Section: devel\n\
         Priority: optional\n\
         Description: {DESCRIPTION}\n"
    );
    shell.write_file("DEBIAN/control", control)?;
    set_modes(shell, root)?;
    // Ubuntu's default is zstd, which Debian 11 cannot read.
    cmd!(shell, "dpkg-deb --root-owner-group -Zxz --build {root} {out}")
        .quiet()
        .ignore_stdout()
        .run()
        .context("cannot make the .deb; it needs dpkg-deb, from the package dpkg")
}
