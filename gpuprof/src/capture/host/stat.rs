//! Small questions to the kernel.

pub fn read_stat(id: u32) -> Option<procfs::process::Stat> {
    procfs::process::Process::new(id as i32).and_then(|process| process.stat()).ok()
}

pub fn host_name() -> String {
    let names = nix::sys::utsname::uname();
    names.map(|names| names.nodename().to_string_lossy().into()).unwrap_or_default()
}
