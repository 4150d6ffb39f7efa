//! Acts with the rights of the user who typed the command, also under sudo.

use std::{env, ffi::CString, io, os::unix::process::CommandExt, process::Command, sync::OnceLock};

use nix::unistd::{self, Gid, Uid, User};
use rustix::{
    process as raw,
    thread::{self, CapabilitySet, CapabilitySets},
};

use super::shell::Shell;

/// The user behind `sudo`.
#[derive(Clone)]
struct InvokingUser {
    uid: raw::Uid,
    gid: raw::Gid,
    groups: Vec<raw::Gid>,
    /// `None` if the user has no entry in the password database.
    account: Option<User>,
}

impl InvokingUser {
    /// `None` unless we are root on another user's behalf.
    fn behind_sudo() -> Option<Self> {
        let id = |name| env::var(name).ok()?.parse().ok().filter(|&id| id != u32::MAX);
        let uid = id("SUDO_UID").filter(|&uid| uid != 0 && unistd::geteuid().is_root())?;
        let account = User::from_uid(Uid::from_raw(uid)).ok().flatten();
        let own_group = account.as_ref().map_or(uid, |account| account.gid.as_raw());
        let gid = Gid::from_raw(id("SUDO_GID").unwrap_or(own_group));

        let name = account.as_ref().and_then(|account| CString::new(account.name.as_str()).ok());
        let groups = match &Shell::get().groups {
            Some(groups) => groups.iter().copied().map(Gid::from_raw).collect(),
            None => {
                name.and_then(|name| unistd::getgrouplist(&name, gid).ok()).unwrap_or(vec![gid])
            }
        };
        let group = |gid: Gid| raw::Gid::from_raw(gid.as_raw());
        let groups = groups.into_iter().map(group).collect();
        Some(Self { uid: raw::Uid::from_raw(uid), gid: group(gid), groups, account })
    }

    /// Undoes what is known of sudo's changes, where the user's own variables could not be read.
    fn mend_variables(&self, command: &mut Command) {
        for name in ["SUDO_COMMAND", "SUDO_GID", "SUDO_HOME", "SUDO_UID", "SUDO_USER"] {
            command.env_remove(name);
        }
        if let Some(user) = &self.account {
            command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
        }
    }

    /// Gives up root for good, in this thread alone. Safe between `fork` and `exec`.
    fn become_user(&self) -> io::Result<()> {
        thread::set_thread_groups(&self.groups)?;
        thread::set_thread_res_gid(self.gid, self.gid, self.gid)?;
        Ok(thread::set_thread_res_uid(self.uid, self.uid, self.uid)?)
    }
}

/// Makes `command` run as the invoking user's shell would run it, with none of our rights.
pub fn will_run(command: &mut Command) {
    Shell::get().will_run(command);
    let invoker = InvokingUser::behind_sudo();
    if let Some(invoker) = invoker.as_ref().filter(|_| !Shell::get().is_restored) {
        invoker.mend_variables(command);
    }
    // SAFETY: it only makes system calls.
    unsafe { command.pre_exec(move || give_up_rights(invoker.as_ref())) };
}

/// For good, and in this thread alone. Root on no one's behalf stays root.
fn give_up_rights(invoker: Option<&InvokingUser>) -> io::Result<()> {
    invoker.map(InvokingUser::become_user).transpose()?;
    if has_lent_capabilities() {
        let none = CapabilitySet::empty();
        let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
        thread::set_capabilities(None, sets)?;
    }
    Ok(())
}

fn capabilities() -> CapabilitySet {
    thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}

fn has_lent_capabilities() -> bool {
    !unistd::geteuid().is_root() && !capabilities().is_empty()
}

pub fn may_use_ebpf() -> bool {
    allows_ebpf(|capability| capabilities().contains(capability))
}

/// In most containers root can do less with a user's job than that user can.
pub fn would_root_help(is_for_ebpf: bool) -> bool {
    let has = |capability| thread::capability_is_in_bounding_set(capability).unwrap_or(false);
    has(CapabilitySet::SYS_PTRACE) && (!is_for_ebpf || allows_ebpf(has))
}

fn allows_ebpf(has: impl Fn(CapabilitySet) -> bool) -> bool {
    has(CapabilitySet::BPF) && has(CapabilitySet::PERFMON) || has(CapabilitySet::SYS_ADMIN)
}

/// The user on whose behalf we are root, if we are.
pub fn invoker_name() -> Option<String> {
    // Found once, while we still are root: a thread that acts for the user no longer is.
    static NAME: OnceLock<Option<String>> = OnceLock::new();
    let find = || {
        let invoker = InvokingUser::behind_sudo()?;
        Some(
            invoker
                .account
                .map_or_else(|| invoker.uid.as_raw().to_string(), |account| account.name),
        )
    };
    NAME.get_or_init(find).clone()
}

/// Runs `work` with the invoking user's rights, so that the kernel does all the checking.
pub fn as_invoker<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    let invoker = invoker_name().and_then(|_| InvokingUser::behind_sudo());
    if invoker.is_none() && !has_lent_capabilities() {
        return Ok(work());
    }
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| give_up_rights(invoker.as_ref()).map(|()| work()));
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
