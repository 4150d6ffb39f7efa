//! Acts with the rights of the user who typed the command, also under sudo.

use std::{env, ffi::CString, io};

use nix::unistd::{self, Gid, Uid, User};
use rustix::{process as raw, thread};

/// The user behind `sudo`.
#[derive(Clone)]
pub struct Invoker {
    uid: raw::Uid,
    gid: raw::Gid,
    groups: Vec<raw::Gid>,
    /// `None` if the user has no entry in the password database.
    pub account: Option<User>,
}

impl Invoker {
    /// `None` unless we are root on another user's behalf.
    pub fn behind_sudo() -> Option<Self> {
        let id = |name| env::var(name).ok()?.parse().ok().filter(|&id| id != u32::MAX);
        let uid = id("SUDO_UID").filter(|&uid| uid != 0 && unistd::geteuid().is_root())?;
        let account = User::from_uid(Uid::from_raw(uid)).ok().flatten();
        let own_group = account.as_ref().map_or(uid, |account| account.gid.as_raw());
        let gid = Gid::from_raw(id("SUDO_GID").unwrap_or(own_group));

        let name = account.as_ref().and_then(|account| CString::new(account.name.as_str()).ok());
        let groups =
            name.and_then(|name| unistd::getgrouplist(&name, gid).ok()).unwrap_or(vec![gid]);
        let group = |gid: Gid| raw::Gid::from_raw(gid.as_raw());
        let groups = groups.into_iter().map(group).collect();
        Some(Self { uid: raw::Uid::from_raw(uid), gid: group(gid), groups, account })
    }

    /// Gives up root for good, in this thread alone. Safe between `fork` and `exec`.
    pub fn become_user(&self) -> io::Result<()> {
        thread::set_thread_groups(&self.groups)?;
        thread::set_thread_res_gid(self.gid, self.gid, self.gid)?;
        Ok(thread::set_thread_res_uid(self.uid, self.uid, self.uid)?)
    }
}

/// Runs `work` with the invoking user's rights, so that the kernel does all the checking.
pub fn as_invoker<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    let Some(invoker) = Invoker::behind_sudo() else { return Ok(work()) };
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| invoker.become_user().map(|()| work()));
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
