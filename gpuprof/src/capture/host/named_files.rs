//! Reads a file that a process has named, if both that process and the invoking user may.
//!
//! SELinux, AppArmor and Landlock rules that confine only the job are not applied. A file whose ctime
//! is after its process's start is refused.

use std::{
    ffi::OsString,
    io::{self, Read},
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use rustix::{fs::ResolveFlags, io::Errno};

use super::{
    mount_namespace::MountNamespace,
    user::{as_invoker, invoker_name},
};
use crate::{
    access::{FileStat, JobFile, Opener, Rights},
    problem::reason,
    recording::SECOND,
};

const MAX_BYTES: u64 = 2 << 20;
const INSIDE: ResolveFlags = ResolveFlags::IN_ROOT.union(ResolveFlags::NO_MAGICLINKS);

/// Its bytes, or why not. It may wait for ever.
pub fn read(namespace: &MountNamespace, name: &str) -> Result<Vec<u8>, String> {
    let path = namespace.folder.join(to_path(name));
    // The recording is theirs. The job's own failure says more, so it comes first.
    let invokers = invokers_rights(namespace).and_then(|rights| {
        rights.map(|rights| Ok(identity(&open(namespace, &rights, &path)?.facts))).transpose()
    });
    let file = open(namespace, &namespace.rights, &path).map_err(|error| explain(&error))?;
    if !invokers.is_ok_and(|theirs| theirs.is_none_or(|theirs| theirs == identity(&file.facts))) {
        let name = invoker_name().unwrap_or("gpuprof".into());
        return Err(format!("{name}, who gets the recording, may not read it"));
    }
    if file.facts.length > MAX_BYTES {
        return Err("it is over 2 MiB".into());
    }

    // No further than its length: what /proc has to tell the reader about itself has none.
    let mut bytes = Vec::with_capacity(file.facts.length as usize);
    file.reader().read_to_end(&mut bytes).map_err(|error| reason(&error))?;
    // Unlike the time of modification, this one is not carried over by a copy or a rename.
    let [seconds, nanoseconds] = file.facts_now().map_err(|error| reason(&error))?.changed;
    let changed = i128::from(seconds) * i128::from(SECOND) + i128::from(nanoseconds);
    if changed > namespace.started.into() {
        return Err("it changed after its process started".into());
    }
    Ok(bytes)
}

/// The names that both the process and the invoking user can find. It may wait for ever.
pub fn existing_paths(namespace: &MountNamespace, mut names: Vec<String>) -> Vec<String> {
    let Ok(invokers) = invokers_rights(namespace) else { return Vec::new() };
    for rights in invokers.iter().chain([&namespace.rights]) {
        let Ok(opener) = Opener::for_source(rights) else { return Vec::new() };
        let path = |name: &str| namespace.folder.join(to_path(name));
        names.retain(|name| opener.find(&namespace.root.folder, &path(name), INSIDE).is_ok());
    }
    names
}

/// `None` for root, who may have whatever the job may.
fn invokers_rights(namespace: &MountNamespace) -> io::Result<Option<Rights>> {
    let rights = as_invoker(Rights::own)??;
    Ok((!rights.is_root()).then(|| rights.visiting(&namespace.rights)))
}

fn identity(facts: &FileStat) -> (u64, u64) {
    (facts.device, facts.inode)
}

fn open(namespace: &MountNamespace, rights: &Rights, path: &Path) -> io::Result<JobFile> {
    let opener = Opener::for_source(rights)?;
    opener.open(&opener.find(&namespace.root.folder, path, INSIDE)?)
}

fn explain(error: &io::Error) -> String {
    match Errno::from_io_error(error) {
        Some(Errno::PERM) => "its user's rights cannot be taken on".into(),
        Some(Errno::ACCESS) => "the job's user may not read it".into(),
        Some(Errno::NOSYS) => "reading it safely takes Linux 5.6".into(),
        _ => reason(error),
    }
}

/// The path that a frame's file stands for, in which a byte that is not UTF-8 is written `\xNN`.
fn to_path(name: &str) -> PathBuf {
    let mut pieces = name.split("\\x");
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let byte = piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        match byte.filter(|byte| !byte.is_ascii()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(piece[2..].bytes())),
            None => bytes.extend("\\x".bytes().chain(piece.bytes())),
        }
    }
    OsString::from_vec(bytes).into()
}
