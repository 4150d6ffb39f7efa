//! Installs Debian's packages, or only unpacks them.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, TempDir, cmd};

use crate::tools;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub fn is_this_system() -> bool {
    Path::new(KEYRING).exists()
}

/// Installs those of these programs that are missing. Each comes with the name of its package.
pub fn install(shell: &Shell, programs: &[(&str, &str)]) -> Result<()> {
    let missing = programs.iter().filter(|(program, _)| !tools::is_installed(program));
    let packages = Vec::from_iter(missing.map(|&(_, package)| package));
    if packages.is_empty() {
        return Ok(());
    }
    if !is_this_system() {
        eprintln!("skipping {}: install them as your system does", packages.join(", "));
        return Ok(());
    }
    apt_as_root(shell, &["update"])?;
    apt_as_root(shell, &[&["install", "--yes", "--no-install-recommends"], &*packages].concat())
}

fn apt_as_root(shell: &Shell, arguments: &[&str]) -> Result<()> {
    let sudo = (!tools::is_root()).then_some("sudo");
    Ok(cmd!(shell, "env {sudo...} env DEBIAN_FRONTEND=noninteractive apt-get -qq {arguments...}")
        .run()?)
}

/// Any suite, for any architecture. It has lists of its own, so that the system never learns of it.
pub struct Suite<'a> {
    shell: &'a Shell,
    options: Vec<String>,
    _lists: TempDir,
}

impl<'a> Suite<'a> {
    pub fn open(shell: &'a Shell, name: &str, architecture: &str) -> Result<Self> {
        let work = shell.create_temp_dir()?;
        let lists = shell.create_dir(work.path().join("lists"))?;
        let sources = work.path().join("sources.list");
        let source = format!("deb [signed-by={KEYRING}] {} {name} main\n", mirror(shell)?);
        shell.write_file(&sources, source)?;
        let options = vec![
            format!("-oDir::Etc::SourceList={}", sources.display()),
            format!("-oDir::State::Lists={}", lists.display()),
            format!("-oAPT::Architecture={architecture}"),
            format!("-oAPT::Architectures={architecture}"),
            "-oDir::Etc::SourceParts=/dev/null".into(),
            "-oDir::State::Status=/dev/null".into(),
            "-oDir::Cache::pkgcache=".into(),
            "-oDir::Cache::srcpkgcache=".into(),
            "-oAPT::Sandbox::User=root".into(),
        ];
        shell.cmd("apt-get").args(&options).args(["-qq", "update"]).quiet().run()?;
        Ok(Self { shell, options, _lists: work })
    }

    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let options = &self.options;
        let listing = cmd!(self.shell, "apt-cache {options...} depends {package}").read()?;
        let names = listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(names.map(String::from).collect())
    }

    /// Puts the files of just these packages under `root`. It runs none of their scripts.
    pub fn unpack(&self, packages: &[&str], root: &Path) -> Result<()> {
        let shell = self.shell;
        let options = &self.options;
        let work = self.shell.create_temp_dir()?;
        let _inside = shell.push_dir(work.path());
        cmd!(shell, "apt-get -qq {options...} download {packages...}").quiet().run()?;
        for package in shell.read_dir(".")? {
            cmd!(shell, "dpkg-deb --extract {package} {root}").quiet().run()?;
        }
        Ok(())
    }
}

/// The Debian mirror that this system already uses.
fn mirror(shell: &Shell) -> Result<String> {
    let format = "$(REPO_URI)";
    let all = cmd!(shell, "apt-get indextargets --no-release-info --format {format}").read()?;
    let main = all.lines().find(|address| address.ends_with("/debian/"));
    main.map(String::from).context("apt's sources name no Debian mirror")
}
