//! Finds what decides CUDA's numbers for the GPUs in a process.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

use crate::{
    access,
    capture::host::environment::{Variables, read_variables},
    proc,
    recording::{DeviceAccess, Visibility},
};

const CONTAINER_ID_LENGTH: usize = 64;
/// The job can make its `/dev` any folder.
const MOST_DEVICE_FILES: usize = 65_536;

/// `handle` is a living thread of the process. Ask once it has started CUDA, which reads the
/// variables only then.
pub fn read_visibility(handle: u32) -> io::Result<Visibility> {
    let Variables { values: [visible_devices, device_order], is_from_start } =
        read_variables(handle, ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"])?;
    let (reach, minors) = reach(handle).unwrap_or((DeviceAccess::Unknown, Vec::new()));
    Ok(Visibility { visible_devices, device_order, is_from_start, reach: reach.into(), minors })
}

/// The id that a container engine has put into the name of the process's cgroup.
pub fn container_id(handle: u32) -> Option<String> {
    let groups = proc::read_file(handle, "cgroup")?;
    let mut words = groups.split(|letter: char| !letter.is_ascii_hexdigit());
    words.rfind(|word| word.len() == CONTAINER_ID_LENGTH).map(String::from)
}

/// The rules of a cgroup cannot be read back, so this goes by who makes such cgroups.
fn reach(handle: u32) -> Option<(DeviceAccess, Vec<u32>)> {
    let ours = device_cgroups(std::process::id())?;
    let theirs = device_cgroups(handle)?;
    let is_free = |groups: &[String]| {
        groups
            .iter()
            .all(|name| name == "/" || name == "/init.scope" || name.starts_with("/user.slice"))
    };
    let has_our_rules = ours == theirs || is_free(&ours) && is_free(&theirs);

    // An engine mounts one in memory. Any other may hang.
    let found = access::find(handle, Path::new("/dev")).ok()?;
    access::is_local(handle, &found).then_some(())?;
    let folder = access::link_to(&found);
    let identity = |path: &str| fs::metadata(path).ok().map(|folder| (folder.dev(), folder.ino()));
    if identity(&folder)? == identity("/dev")? {
        return has_our_rules.then_some((DeviceAccess::Same, Vec::new()));
    }
    // An engine allows a container the devices whose files it gives it.
    let minor =
        |file: fs::DirEntry| file.file_name().to_str()?.strip_prefix("nvidia")?.parse().ok();
    let minors =
        fs::read_dir(folder).ok()?.take(MOST_DEVICE_FILES).flatten().filter_map(minor).collect();
    (has_our_rules || container_id(handle).is_some()).then_some((DeviceAccess::Listed, minors))
}

/// The cgroups of a process that can deny it a device.
fn device_cgroups(handle: u32) -> Option<Vec<String>> {
    let listing = proc::read_file(handle, "cgroup")?;
    let groups = listing.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let deciding = groups.filter(|(controllers, _)| {
        controllers.split(',').any(|name| ["", "devices"].contains(&name))
    });
    Some(deciding.map(|(_, name)| name.into()).collect())
}
