//! Loads the eBPF program, attaches its hooks, and wraps its maps.

mod btf;
mod events;
mod multi_uprobe;
mod uprobes;

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
};

use anyhow::{Context, Result, anyhow};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, HashMap, Map, MapData, MapError, PerCpuArray},
    programs::{
        PerfEvent, Program, ProgramError, RawTracePoint,
        perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent},
    },
    util::{KernelVersion, online_cpus},
};
use aya_log::EbpfLogger;
pub use events::{Event, Events, Step};
use gpuprof_common::{
    maps::{Dropped, Returns, Settings, Target, drop_slot},
    python::Interpreter,
};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use uprobes::Uprobes;

use crate::problem::{Problem, reason, through_sudo};

static CODE: &[u8] = aya::include_bytes_aligned!("../../../ebpf/x86_64.bpf.o");

const TRACEPOINTS: [(&str, &str); 7] = [
    ("on_exit", "sched_process_exit"),
    ("on_exec", "sched_process_exec"),
    ("on_fork", "sched_process_fork"),
    ("on_switch", "sched_switch"),
    ("on_wakeup", "sched_wakeup"),
    ("on_sys_exit", "sys_exit"),
    ("on_sys_enter", "sys_enter"),
];
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
const BPF_NOEXIST: u64 = 1;

/// Lets aya use a shared type, whose crate knows nothing of aya.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Plain<T>(T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// The running eBPF program. It reports nothing until told to follow a process.
pub struct Bpf {
    ebpf: Ebpf,
    uprobes: Uprobes,
    targets: HashMap<MapData, u32, Plain<Target>>,
    interpreters: HashMap<MapData, u32, Plain<Interpreter>>,
    places: HashMap<MapData, u64, Plain<Returns>>,
    epoch: Array<MapData, u64>,
    dropped: PerCpuArray<MapData, u64>,
    reported: [u64; Dropped::ALL.len()],
    thread_drops: Array<MapData, u64>,
    logger: EbpfLogger<&'static dyn log::Log>,
}

impl Bpf {
    /// `sample_period` is in nanoseconds.
    pub fn start(sample_period: u64) -> Result<(Self, Events), Problem> {
        // Before Linux 5.11, maps count as locked memory. A launched job must not inherit the change.
        let limit = getrlimit(Resource::RLIMIT_MEMLOCK);
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
        let started = Self::load(sample_period).map_err(explain);
        let _ = limit.and_then(|(soft, hard)| setrlimit(Resource::RLIMIT_MEMLOCK, soft, hard));
        started
    }

    fn load(sample_period: u64) -> Result<(Self, Events)> {
        let types = fs::read(btf::PATH)
            .map_err(|error| anyhow!("{} cannot be read: {}", btf::PATH, reason(&error)))?;
        let namespace = fs::metadata("/proc/self/ns/pid").context("/proc is not mounted")?.ino();
        let settings = Plain(Settings {
            kernel: btf::kernel_layout(&types)?,
            pid_namespace: if namespace == INITIAL_PID_NAMESPACE { 0 } else { namespace as u32 },
        });
        let log_level = if log::log_enabled!(log::Level::Debug) { u8::MAX } else { 0 };
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .override_global("SETTINGS", &settings, true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .load(CODE)?;

        let uprobes = Uprobes::load(CODE, &mut ebpf)?;
        for (name, tracepoint) in TRACEPOINTS {
            let hook = program::<RawTracePoint>(&mut ebpf, name)?;
            hook.load().context(name)?;
            hook.attach(tracepoint).context(name)?;
        }
        // Any ioctl shows the program where threads keep their registers.
        let _ = rustix::termios::tcgetwinsize(io::stdin());
        let timer = program::<PerfEvent>(&mut ebpf, "on_timer")?;
        timer.load().context("on_timer")?;
        for cpu in online_cpus().map_err(|(_, error)| error)? {
            let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
            let scope = PerfEventScope::AllProcessesOneCpu { cpu };
            timer.attach(clock, scope, SamplePolicy::Period(sample_period), false)?;
        }

        let events = Events(take_map(&mut ebpf, "EVENTS")?);
        let bpf = Self {
            targets: take_map(&mut ebpf, "TARGETS")?,
            interpreters: take_map(&mut ebpf, "INTERPRETERS")?,
            places: take_map(&mut ebpf, "PLACES")?,
            epoch: take_map(&mut ebpf, "EPOCH")?,
            dropped: take_map(&mut ebpf, "DROPPED")?,
            reported: [0; _],
            thread_drops: take_map(&mut ebpf, "THREAD_DROPS")?,
            logger: EbpfLogger::init(&mut ebpf)?,
            uprobes,
            ebpf,
        };
        Ok((bpf, events))
    }

    pub fn follows(&self, pid: u32) -> bool {
        self.targets.get(&pid, 0).is_ok()
    }

    /// Follows a process, and all that it starts from now on.
    pub fn follow(&mut self, pid: u32, target: Target) -> Result<(), MapError> {
        self.targets.insert(pid, Plain(target), BPF_NOEXIST)
    }

    pub fn forget(&mut self, pid: u32) {
        // The exit hook has usually been there first.
        let _ = self.targets.remove(&pid);
    }

    pub fn set_interpreter(&mut self, pid: u32, interpreter: Option<Interpreter>) {
        let result = match interpreter {
            Some(interpreter) => self.interpreters.insert(pid, Plain(interpreter), 0),
            None => return drop(self.interpreters.remove(&pid)),
        };
        if let Err(error) = result {
            log::warn!("process {pid} gets no Python stacks: {error}");
        }
    }

    /// Lets the program recognise a native stack, and so stop sending copies of it.
    pub fn describe_place(&mut self, place: u64, returns: Returns) {
        // A failure only costs another copy.
        let _ = self.places.insert(place, Plain(returns), 0);
    }

    /// Makes the program send every stack and code object again, under new ids.
    pub fn start_epoch(&mut self) -> Result<(), MapError> {
        self.epoch.set(0, self.epoch.get(&0, 0)? + 1, 0)
    }

    /// How many have been dropped since the last call.
    pub fn take_dropped(&mut self, cause: Dropped) -> Result<u64, MapError> {
        let total = self.dropped.get(&(cause as u32), 0)?.iter().sum();
        Ok(total - std::mem::replace(&mut self.reported[cause as usize], total))
    }

    /// What the header of the thread's next event would say.
    pub fn drops_of(&self, tid: u32) -> Result<u32, MapError> {
        Ok(self.thread_drops.get(&drop_slot(tid), 0)? as u32)
    }

    pub fn probe(&mut self, library: &File, offsets: &[u64]) -> Result<()> {
        self.uprobes.attach(&mut self.ebpf, library, offsets)
    }

    pub fn sees_returns(&self) -> bool {
        self.uprobes.sees_returns
    }

    /// Prints the program's diagnostics.
    pub fn flush_log(&mut self) {
        self.logger.flush();
    }

    pub fn stop(self) {
        drop(self.ebpf);
        self.uprobes.close();
    }
}

fn program<'a, T>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut T>
where
    &'a mut T: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(ebpf.program_mut(name).with_context(|| format!("no program {name}"))?.try_into()?)
}

fn take_map<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T> {
    Ok(ebpf.take_map(name).with_context(|| format!("no map {name}"))?.try_into()?)
}

fn explain(error: anyhow::Error) -> Problem {
    const WHAT: &str = "cannot load the eBPF program";
    log::debug!("{error:?}");
    let is_denied = |cause: &(dyn std::error::Error + 'static)| {
        cause.downcast_ref::<io::Error>().map(io::Error::kind)
            == Some(io::ErrorKind::PermissionDenied)
    };
    let is_root = nix::unistd::geteuid().is_root();
    // The verifier's refusals read as "permission denied" too, but come with its log.
    let is_rejected = error.chain().any(|cause| {
        matches!(cause.downcast_ref(), Some(ProgramError::LoadError { verifier_log, .. })
            if !verifier_log.to_string().is_empty())
    });

    if KernelVersion::current().is_ok_and(|kernel| kernel < KernelVersion::new(5, 10, 0)) {
        Problem::new(WHAT, "the kernel is older than Linux 5.10", "a newer kernel")
    } else if is_rejected {
        Problem::new(WHAT, "this kernel's verifier refuses it", "report it, with what -v prints")
    } else if error.chain().any(is_denied) && !is_root {
        let fix = through_sudo();
        Problem::new(WHAT, "no permission: eBPF needs root", fix)
    } else if error.chain().any(is_denied) {
        Problem::new(
            WHAT,
            "no permission: root lacks CAP_BPF and CAP_PERFMON here, or the kernel is locked down",
            "run gpuprof on the host, or start the container with --privileged",
        )
    } else {
        let fix = "a kernel built with CONFIG_DEBUG_INFO_BTF; add -v for the details";
        Problem::new(WHAT, error.root_cause(), fix)
    }
}
