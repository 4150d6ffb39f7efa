//! What a command would have inherited, had it been typed without gpuprof and sudo.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fs, iter,
    os::unix::{ffi::OsStrExt, fs::MetadataExt, process::CommandExt},
    process::Command,
    sync::OnceLock,
};

use gpuprof_common::python::Memory;
use libc::RLIM_INFINITY;
use rustix::{fs::Mode, process::umask};

use crate::{
    native::RemoteMemory,
    proc::{read_stat, read_status},
};

type Variables = BTreeMap<OsString, OsString>;

/// What sudo makes up where the user has none.
const MADE_UP: [&str; 7] = ["HOME", "LOGNAME", "MAIL", "PATH", "SHELL", "TERM", "USER"];

pub struct Shell {
    variables: Variables,
    /// Whether they are the user's, and not those that sudo gave us.
    pub is_restored: bool,
    /// A login can have other groups than the database lists, as after `newgrp`.
    pub groups: Option<Vec<u32>>,
    limits: Vec<(u64, u64)>,
    umask: Option<u32>,
}

impl Shell {
    /// The first call must come before we change any limit of our own.
    pub fn get() -> &'static Self {
        static SHELL: OnceLock<Shell> = OnceLock::new();
        SHELL.get_or_init(|| Self::behind_sudo().unwrap_or_else(Self::own))
    }

    pub fn variable(&self, name: &str) -> Option<OsString> {
        self.variables.get(OsStr::new(name)).cloned()
    }

    /// Call before anything else is set, and so before root is given up.
    pub fn will_run(&'static self, command: &mut Command) {
        command.env_clear().envs(&self.variables);
        let restore = || {
            self.limits
                .iter()
                .enumerate()
                .for_each(|(resource, &limit)| set_limit(resource, limit));
            self.umask.map(|mask| umask(Mode::from_raw_mode(mask)));
            Ok(())
        };
        // SAFETY: `restore` only makes system calls.
        unsafe { command.pre_exec(restore) };
    }

    fn own() -> Self {
        let variables = own_variables();
        Self {
            variables,
            is_restored: false,
            groups: None,
            limits: limits_of(std::process::id()),
            umask: None,
        }
    }

    /// sudo resets the environment for its command, but its own memory keeps the one that it got.
    fn behind_sudo() -> Option<Self> {
        // After `sudo -u`, the earlier environment is someone else's.
        let is_root = nix::unistd::geteuid().is_root();
        let user: u32 = env::var("SUDO_UID").ok().filter(|_| is_root)?.parse().ok()?;
        let parent = |&pid: &u32| read_stat(pid).map(|stat| stat.ppid as u32);
        let line = Vec::from_iter(iter::successors(Some(std::process::id()), parent).take(64));
        let at = line.iter().position(|&pid| is_sudo(pid)).filter(|&at| at > 0)?;
        let read = |pid: u32, file| fs::read(format!("/proc/{pid}/{file}")).ok();
        let mut variables = parse(&read(line[at], "environ")?);
        let given = parse(&read(line[at - 1], "environ")?);
        let typed = read(line[at], "cmdline")?;

        for (name, value) in env::vars_os() {
            let assignment = [name.as_bytes(), b"=", value.as_bytes()].concat();
            let is_typed = typed.split(|&byte| byte == 0).any(|word| word == assignment);
            let is_sudos = name.as_bytes().starts_with(b"SUDO_")
                || MADE_UP.iter().any(|made_up| name == *made_up);
            let is_set_since = given.get(&name) != Some(&value);
            if is_typed || is_set_since || !(is_sudos || variables.contains_key(&name)) {
                variables.insert(name, value);
            }
        }

        // It may have become sudo by an `exec`, and then its parent is someone else's.
        let shell = line[at..].iter().find(|&&pid| !is_sudo(pid));
        let shell = shell.and_then(read_status).filter(|status| status.ruid == user);
        Some(Self {
            variables,
            is_restored: true,
            limits: limits_of(
                shell.as_ref().map_or(std::process::id(), |status| status.pid as u32),
            ),
            umask: shell.as_ref().and_then(|status| status.umask),
            groups: shell.map(|status| status.groups),
        })
    }
}

pub fn is_sudo(pid: u32) -> bool {
    let program = format!("/proc/{pid}/exe");
    let has_name = |path: &std::path::Path| {
        path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"sudo"))
    };
    fs::read_link(&program).is_ok_and(|path| has_name(&path))
        && fs::metadata(&program)
            .is_ok_and(|metadata| metadata.uid() == 0 && metadata.mode() & libc::S_ISUID != 0)
}

/// The loader hides `LD_LIBRARY_PATH` and its like from a program with file capabilities.
fn own_variables() -> Variables {
    let as_received = || {
        let pid = std::process::id();
        let (start, end) = read_stat(pid).and_then(|stat| stat.env_start.zip(stat.env_end))?;
        let mut bytes = vec![0; end.checked_sub(start)? as usize];
        RemoteMemory::new(pid).read(start, &mut bytes).map(|_| parse(&bytes))
    };
    // SAFETY: it only reads.
    let is_secure = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    is_secure.then(as_received).flatten().unwrap_or_else(|| env::vars_os().collect())
}

pub fn parse(block: &[u8]) -> Variables {
    let variable = |entry: &[u8]| {
        let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
    };
    block.split(|&byte| byte == 0).filter_map(variable).collect()
}

/// Its soft and hard limits, in the order of their numbers. `prlimit` would take a capability.
fn limits_of(pid: u32) -> Vec<(u64, u64)> {
    const NAME_WIDTH: usize = 26;
    let limit = |row: &str| {
        let mut values = row
            .get(NAME_WIDTH..)?
            .split_whitespace()
            .map(|word| word.parse().unwrap_or(RLIM_INFINITY));
        values.next().zip(values.next())
    };
    let table = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap_or_default();
    table.lines().skip(1).map_while(limit).collect()
}

/// Root in a container may be unable to raise a hard limit, and then goes as far as it can.
fn set_limit(resource: usize, (soft, hard): (u64, u64)) {
    let mut limit = libc::rlimit { rlim_cur: soft, rlim_max: hard };
    // SAFETY: `limit` is valid.
    unsafe {
        if libc::setrlimit(resource as _, &limit) != 0
            && libc::getrlimit(resource as _, &mut limit) == 0
        {
            limit.rlim_cur = soft.min(limit.rlim_max);
            libc::setrlimit(resource as _, &limit);
        }
    }
}
