//! The host's name.

pub fn host_name() -> String {
    let names = nix::sys::utsname::uname();
    names.map(|names| names.nodename().to_string_lossy().into()).unwrap_or_default()
}
