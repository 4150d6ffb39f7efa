//! Creating and closing a file safely, as root too.

use std::{
    fs::File,
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
};

use crate::text::shell_word;

/// Output describes a job, so only its owner may read it.
pub const MODE: u32 = 0o600;

pub fn create_new(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(MODE).open(path)
}

/// Succeeds on a file system that does not support syncing.
pub fn sync(file: &File) -> io::Result<()> {
    match file.sync_data() {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EOPNOTSUPP)) => {
            Ok(())
        }
        outcome => outcome,
    }
}

/// NFS may report a full disk or a quota only at the sync or the close.
pub fn close(file: File) -> io::Result<()> {
    sync(&file)?;
    Ok(nix::unistd::close(file)?)
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}

/// Refuses a file that is another user's link. Root refuses such a folder too.
pub fn check_links(path: &Path) -> io::Result<()> {
    let user = nix::unistd::geteuid();
    let is_planted = |part: &&Path| {
        part.symlink_metadata()
            .is_ok_and(|link| link.is_symlink() && ![0, user.as_raw()].contains(&link.uid()))
    };
    let mut parts = path.ancestors().take(if user.is_root() { usize::MAX } else { 1 });
    parts.find(is_planted).map_or(Ok(()), |link| {
        Err(io::Error::other(format!(
            "{} is a link that another user made",
            shell_word(&link.to_string_lossy())
        )))
    })
}
