//! Loads the eBPF program, attaches its hooks, and wraps its maps.

mod btf;
mod events;
mod hook;
mod libraries;
mod links;
mod meters;
mod multi_uprobe;
mod probe_overhead;
mod real_inode;
mod refusal;
#[cfg(target_arch = "x86_64")]
mod seccomp;
mod single_uprobe;
mod syscall;
mod uprobes;

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
};

use anyhow::{Context, Result};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, HashMap, Map, MapData, MapError, PerCpuArray},
    programs::{
        PerfEvent, Program, ProgramError, RawTracePoint,
        perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent},
    },
    util::online_cpus,
};
use aya_log::EbpfLogger;
pub use events::{Event, Events, Step};
use gpuprof_common::{
    maps::{Dropped, Returns, Settings, Target, drop_slot},
    python::Interpreter,
    recipes::{ProbeSpec, key_of_request},
};
pub use libraries::Drivers;
pub use meters::{SamplingSlot, SamplingTable};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
pub use probe_overhead::ProbeOverhead;
use probe_overhead::SystemCalls;
pub use real_inode::RealInode;
pub use refusal::{is_kernel_too_old, kernel_release};
pub use uprobes::Site;
use uprobes::Uprobes;

use crate::{
    clock,
    cuda::{Export, ioctl_structs},
    native::Mappings,
    problem::Problem,
};

#[cfg(target_arch = "x86_64")]
static CODE: &[u8] = aya::include_bytes_aligned!("../../../ebpf/x86_64.bpf.o");
#[cfg(target_arch = "aarch64")]
static CODE: &[u8] = aya::include_bytes_aligned!("../../../ebpf/aarch64.bpf.o");

const TRACEPOINTS: [(&str, &str); 8] = [
    ("on_exit", "sched_process_exit"),
    ("on_exec", "sched_process_exec"),
    ("on_fork", "sched_process_fork"),
    ("on_signal", "signal_deliver"),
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
    pub meters: SamplingTable,
    pub probe_overhead: ProbeOverhead,
    /// Whether we have probes of our own, to time traps with. `None` until a driver is probed.
    is_probed: Option<bool>,
    targets: HashMap<MapData, u32, Plain<Target>>,
    interpreters: HashMap<MapData, u32, Plain<Interpreter>>,
    key_shifts: HashMap<MapData, u32, u64>,
    recipes: HashMap<MapData, u64, Plain<ProbeSpec>>,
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
        let started = Self::load(sample_period).map_err(refusal::explain);
        let _ = limit.and_then(|(soft, hard)| setrlimit(Resource::RLIMIT_MEMLOCK, soft, hard));
        started
    }

    fn load(sample_period: u64) -> Result<(Self, Events)> {
        refusal::check_lockdown()?;
        let (kernel, paths_to_inode) = btf::kernel_layout().map_err(refusal::without_btf)?;
        let namespace = fs::metadata("/proc/self/ns/pid").context("/proc is not mounted")?.ino();
        let cpus = online_cpus().map_err(|(_, error)| error)?;
        // Each busy CPU sends 2 MB of native stacks a second, and PyTorch's first step several at once.
        let ring_bytes = (cpus.len() as u32 / 2).next_power_of_two().clamp(16, 64) << 20;
        let settings = Plain(Settings {
            ring_bytes,
            kernel,
            pid_namespace: if namespace == INITIAL_PID_NAMESPACE { 0 } else { namespace as u32 },
        });
        let log_level = if log::log_enabled!(log::Level::Debug) { u8::MAX } else { 0 };
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .map_max_entries("EVENTS", ring_bytes)
            .override_global("SETTINGS", &settings, true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .load(CODE)?;

        let uprobes = Uprobes::load(CODE, &mut ebpf, paths_to_inode)?;
        let unhooked = SystemCalls::time();
        for (name, tracepoint) in TRACEPOINTS {
            let hook = program::<RawTracePoint>(&mut ebpf, name)?;
            hook.load().context(name)?;
            hook.attach(tracepoint).context(name)?;
        }
        let meters = SamplingTable::map(&ebpf)?;
        // Its ioctls also show the program where threads keep their registers.
        let probe_overhead = ProbeOverhead::of_hooks(unhooked, &meters);
        let timer = program::<PerfEvent>(&mut ebpf, "on_timer")?;
        timer.load().context("on_timer")?;
        for cpu in cpus {
            let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
            let scope = PerfEventScope::AllProcessesOneCpu { cpu };
            timer.attach(clock, scope, SamplePolicy::Period(sample_period), false)?;
        }

        let events = Events(take_map(&mut ebpf, "EVENTS")?);
        let mut bpf = Self {
            targets: take_map(&mut ebpf, "TARGETS")?,
            interpreters: take_map(&mut ebpf, "INTERPRETERS")?,
            key_shifts: take_map(&mut ebpf, "KEY_SHIFTS")?,
            recipes: take_map(&mut ebpf, "RECIPES")?,
            places: take_map(&mut ebpf, "PLACES")?,
            epoch: take_map(&mut ebpf, "EPOCH")?,
            dropped: take_map(&mut ebpf, "DROPPED")?,
            reported: [0; _],
            thread_drops: take_map(&mut ebpf, "THREAD_DROPS")?,
            logger: EbpfLogger::init(&mut ebpf)?,
            meters,
            probe_overhead,
            is_probed: None,
            uprobes,
            ebpf,
        };
        for (request, recipe) in ioctl_structs::recipes() {
            bpf.set_recipe(key_of_request(request), recipe)?;
        }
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

    pub fn set_recipe(&mut self, key: u64, recipe: ProbeSpec) -> Result<(), MapError> {
        self.recipes.insert(key, Plain(recipe), 0)
    }

    /// Lets the program find the recipes for a process's libcuda.
    pub fn set_key_shift(&mut self, pid: u32, shift: Option<u64>) {
        // Without it, arguments go unread, and are counted as lost.
        let _ = match shift {
            Some(shift) => self.key_shifts.insert(pid, shift, 0),
            None => self.key_shifts.remove(&pid),
        };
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

    /// Probes functions of our own.
    pub fn probe_own<const N: usize>(&mut self, functions: [*const (); N]) -> Result<()> {
        let (file, offsets) = own_code(functions)?;
        self.uprobes.attach(&file, &offsets.map(Site::own))
    }

    /// The inode that probes on this library would go on.
    pub fn real_inode(&mut self, library: &File) -> Result<RealInode> {
        self.uprobes.real_inode(library)
    }

    pub fn probe_driver(&mut self, library: &File, sites: &[Site]) -> Result<()> {
        self.uprobes.attach(library, sites)?;
        if self.is_probed.is_none() {
            let probed = self.probe_own(probe_overhead::TIMED_FUNCTIONS);
            self.is_probed = Some(probed.inspect_err(|error| log::debug!("{error:#}")).is_ok());
            self.time_traps();
        }
        Ok(())
    }

    /// Brings [`Self::probe_overhead`] up to date.
    pub fn time_traps(&mut self) {
        if self.is_probed == Some(true) {
            self.probe_overhead.time_traps(&self.meters, self.uprobes.declines_returns());
        }
    }

    /// Whether probes come off quickly enough for windows.
    pub fn has_windows(&self) -> bool {
        self.uprobes.has_windows()
    }

    /// Opens a window, and returns its monotonic time. `None` if it is too soon after the last.
    pub fn probe_launches(&mut self) -> Result<Option<u64>> {
        Ok(self.uprobes.restore_launches()?.then(|| {
            self.meters.ignore_launches(false);
            clock::monotonic()
        }))
    }

    /// Closes a window at once, and returns its monotonic time.
    pub fn ignore_launches(&mut self) -> u64 {
        self.meters.ignore_launches(true);
        let time = clock::monotonic();
        self.uprobes.remove_launches();
        time
    }

    /// `None` unless a return probe could kill a process.
    pub fn why_no_returns(&self) -> Option<&Problem> {
        self.uprobes.why_no_returns()
    }

    pub fn sees_returns(&self) -> bool {
        self.why_no_returns().is_none()
    }

    pub fn sees_return_of(&self, export: Export) -> bool {
        self.sees_returns() && export.function.role.needs_return()
    }

    /// Prints the program's diagnostics.
    pub fn flush_log(&mut self) {
        self.logger.flush();
    }

    pub fn stop(mut self) {
        drop(self.ebpf);
        // The probes that are slow to come off then cost a trap, and take no stack.
        for pid in Vec::from_iter(self.targets.keys().map_while(Result::ok)) {
            let _ = self.targets.remove(&pid);
        }
        self.uprobes.close();
    }
}

/// Our own executable, and the offsets of these functions in it.
fn own_code<const N: usize>(functions: [*const (); N]) -> Result<(File, [u64; N])> {
    let mappings = Mappings::read(std::process::id())?;
    let mut offsets = functions.map(|function| function as u64);
    for place in &mut offsets {
        let mapping = mappings.find(*place).context("gpuprof's own code is not mapped")?;
        *place = mapping.file_offset(*place);
    }
    Ok((File::open("/proc/self/exe")?, offsets))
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
