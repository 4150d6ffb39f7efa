//! Fetches Debian's Linux 5.10, and the programs that boot it.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::tools;

const SUITE: &str = "bullseye";
/// A program, and the Debian package that has it.
const PROGRAMS: [(&str, &str); 3] =
    [("qemu-system-x86_64", "qemu-system-x86"), ("busybox", "busybox-static"), ("cpio", "cpio")];

pub fn fetch(shell: &Shell) -> Result<()> {
    if !Path::new("/usr/share/keyrings/debian-archive-keyring.gpg").exists() {
        eprintln!("skipping Linux 5.10: it is fetched with apt, from a Debian system");
        return Ok(());
    }
    let missing: Vec<_> = PROGRAMS
        .into_iter()
        .filter_map(|(program, package)| (!tools::is_installed(program)).then_some(package))
        .collect();
    if !missing.is_empty() {
        apt_as_root(shell, &["update"])?;
        apt_as_root(
            shell,
            &[&["install", "--yes", "--no-install-recommends"], &*missing].concat(),
        )?;
    }
    tools::fetch_once(shell, "linux-5.10", SUITE, |place| download(shell, place))?;
    Ok(())
}

fn apt_as_root(shell: &Shell, arguments: &[&str]) -> Result<()> {
    let sudo = (!tools::is_root()).then_some("sudo");
    Ok(cmd!(shell, "env {sudo...} env DEBIAN_FRONTEND=noninteractive apt-get -qq {arguments...}")
        .run()?)
}

/// Runs apt on lists of its own, so that the system never learns of the older suite.
fn download(shell: &Shell, place: &Path) -> Result<()> {
    let work = shell.create_temp_dir()?;
    let _inside = shell.push_dir(work.path());
    let lists = shell.create_dir("lists")?;
    let sources = work.path().join("sources.list");
    let keyring = "signed-by=/usr/share/keyrings/debian-archive-keyring.gpg";
    shell.write_file(&sources, format!("deb [{keyring}] {} {SUITE} main\n", mirror(shell)?))?;
    let options = &[
        format!("-oDir::Etc::SourceList={}", sources.display()),
        format!("-oDir::State::Lists={}", lists.display()),
        "-oDir::Etc::SourceParts=/dev/null".into(),
        "-oDir::State::Status=/dev/null".into(),
        "-oDir::Cache::pkgcache=".into(),
        "-oDir::Cache::srcpkgcache=".into(),
        "-oAPT::Sandbox::User=root".into(),
    ];
    cmd!(shell, "apt-get -qq {options...} update").quiet().run()?;
    let depends = cmd!(shell, "apt-cache {options...} depends linux-image-cloud-amd64").read()?;
    let package = depends
        .split_whitespace()
        .find(|word| word.starts_with("linux-image-5.10."))
        .context("the suite has no Linux 5.10")?;
    cmd!(shell, "apt-get -qq {options...} download {package}").quiet().run()?;
    cmd!(shell, "sh -c 'dpkg-deb --extract *.deb files'").quiet().run()?;
    let image = format!("files/boot/{}", package.replace("linux-image", "vmlinuz"));
    Ok(shell.copy_file(image, shell.create_dir(place)?.join("vmlinuz"))?)
}

/// The Debian mirror that this system already uses.
fn mirror(shell: &Shell) -> Result<String> {
    let format = "$(REPO_URI)";
    let all = cmd!(shell, "apt-get indextargets --no-release-info --format {format}").read()?;
    let main = all.lines().find(|address| address.ends_with("/debian/"));
    main.map(String::from).context("apt's sources name no Debian mirror")
}
