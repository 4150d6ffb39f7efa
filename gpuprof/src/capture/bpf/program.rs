//! Loads the eBPF program, attaches its hooks, and wraps its maps.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
};

use anyhow::{Context, Result, ensure};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, HashMap, MapData, MapError, PerCpuArray},
    programs::{
        PerfEvent, RawTracePoint,
        perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent},
    },
    util::online_cpus,
};
use aya_log::EbpfLogger;
use bytemuck::Zeroable;
use gpuprof_common::{
    events::TensorDrops,
    maps::{Dropped, MAX_PROCESSES, Returns, Settings, Target, drop_slot},
    python::Interpreter,
    specs::{FilePrefix, MAX_LIBRARIES, ProbeSpec, key_of_library, key_of_request},
};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

use super::{
    btf,
    events::Events,
    object::{CODE, program, take_map},
    own_code::own_code,
    probe_overhead::{self, ProbeOverhead, SystemCalls},
    real_inode::RealInode,
    refusal,
    sampling::SamplingTable,
    uprobes::{Site, Uprobes},
};
use crate::{
    clock,
    cuda::ioctl_structs,
    probes::{self, Export, Library},
    problem::Problem,
};

/// The last two are on every system call. The tracepoints for single calls need tracefs, and the kernel
/// skips them while a task on that CPU is inside a call on an eBPF map. They stay on between windows,
/// since they also carry library loads, rare ioctls and other threads' waits.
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
    pub sampling: SamplingTable,
    pub probe_overhead: ProbeOverhead,
    /// Whether we have probes of our own, to time traps with. `None` until a library is probed.
    has_own_probes: Option<bool>,
    targets: HashMap<MapData, u32, Plain<Target>>,
    interpreters: HashMap<MapData, u32, Plain<Interpreter>>,
    library_count: u32,
    key_shifts: HashMap<MapData, u32, u64>,
    specs: HashMap<MapData, u64, Plain<ProbeSpec>>,
    return_slots: HashMap<MapData, u64, Plain<Returns>>,
    epoch: Array<MapData, u64>,
    dropped: PerCpuArray<MapData, u64>,
    dropped_so_far: [u64; Dropped::ALL.len()],
    thread_drops: Array<MapData, u64>,
    tensor_drops: Array<MapData, u64>,
    logger: EbpfLogger<&'static dyn log::Log>,
}

impl Bpf {
    /// `sample_period` is in nanoseconds.
    pub fn start(sample_period: u64) -> Result<(Self, Events), Problem> {
        Self::start_for(probes::LIBRARIES, sample_period)
    }

    pub(super) fn start_for(
        libraries: &[&Library],
        sample_period: u64,
    ) -> Result<(Self, Events), Problem> {
        // Before Linux 5.11, maps count as locked memory. A launched job must not inherit the change.
        let limit = getrlimit(Resource::RLIMIT_MEMLOCK);
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
        let started = Self::load(libraries, sample_period).map_err(refusal::explain);
        let _ = limit.and_then(|(soft, hard)| setrlimit(Resource::RLIMIT_MEMLOCK, soft, hard));
        started
    }

    fn load(libraries: &[&Library], sample_period: u64) -> Result<(Self, Events)> {
        refusal::check_lockdown()?;
        let (kernel, paths_to_inode) = btf::kernel_layout().map_err(refusal::without_btf)?;
        let namespace = fs::metadata("/proc/self/ns/pid").context("/proc is not mounted")?.ino();
        let cpus = online_cpus().map_err(|(_, error)| error)?;
        // Each busy CPU sends 2 MB of native stacks a second, and PyTorch's first step several at once.
        // With half of this, that step loses hundreds of them.
        let ring_bytes = (cpus.len() as u32 / 2).next_power_of_two().clamp(16, 64) << 20;
        let library_count = libraries.len() as u32;
        let settings = Plain(Settings {
            ring_bytes,
            library_count,
            padding: 0,
            libraries: file_prefixes(libraries)?,
            kernel,
            pid_namespace: if namespace == INITIAL_PID_NAMESPACE { 0 } else { namespace as u32 },
        });
        let log_level = if log::log_enabled!(log::Level::Debug) { u8::MAX } else { 0 };
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .map_max_entries("EVENTS", ring_bytes)
            .map_max_entries("KEY_SHIFTS", MAX_PROCESSES * library_count)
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
        let sampling = SamplingTable::map(&ebpf)?;
        // Its ioctls also show the program where threads keep their registers.
        let probe_overhead = ProbeOverhead::of_hooks(unhooked, &sampling);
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
            library_count,
            specs: take_map(&mut ebpf, "SPECS")?,
            return_slots: take_map(&mut ebpf, "RETURN_SLOTS")?,
            epoch: take_map(&mut ebpf, "EPOCH")?,
            dropped: take_map(&mut ebpf, "DROPPED")?,
            dropped_so_far: [0; _],
            thread_drops: take_map(&mut ebpf, "THREAD_DROPS")?,
            tensor_drops: take_map(&mut ebpf, "TENSOR_DROPS")?,
            logger: EbpfLogger::init(&mut ebpf)?,
            sampling,
            probe_overhead,
            has_own_probes: None,
            uprobes,
            ebpf,
        };
        for (request, spec) in ioctl_structs::specs() {
            bpf.set_spec(key_of_request(request), spec)?;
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

    pub(super) fn set_spec(&mut self, key: u64, spec: ProbeSpec) -> Result<(), MapError> {
        self.specs.insert(key, Plain(spec), 0)
    }

    /// Lets the program find the specs for a process's copy of the library at this position.
    pub(super) fn add_key_shift(&mut self, pid: u32, library: u32, shift: u64) {
        // Without it, arguments go unread, and are counted as lost.
        let _ = self.key_shifts.insert(key_of_library(pid, library), shift, 0);
    }

    /// For a process that has ended, since [`Self::add_key_shift`] may have come after the exit hook.
    pub fn forget_libraries(&mut self, pid: u32) {
        for library in 0..self.library_count {
            let _ = self.key_shifts.remove(&key_of_library(pid, library));
        }
    }

    /// Lets the program recognise a native stack, and so stop sending copies of it.
    pub fn set_return_slots(&mut self, id: u64, returns: Returns) {
        // A failure only costs another copy.
        let _ = self.return_slots.insert(id, Plain(returns), 0);
    }

    /// Makes the program send every stack and code object again, under new ids.
    pub fn start_epoch(&mut self) -> Result<(), MapError> {
        self.epoch.set(0, self.epoch.get(&0, 0)? + 1, 0)
    }

    /// How many have been dropped since the last call.
    pub fn take_dropped(&mut self, cause: Dropped) -> Result<u64, MapError> {
        let total = self.dropped.get(&(cause as u32), 0)?.iter().sum();
        Ok(total - std::mem::replace(&mut self.dropped_so_far[cause as usize], total))
    }

    /// How many of the thread's events have been dropped, as its next event would say.
    pub fn drops_of(&self, tid: u32) -> Result<u32, MapError> {
        Ok(self.thread_drops.get(&drop_slot(tid), 0)? as u32)
    }

    /// Likewise, of the process's tensors.
    pub fn tensor_drops_of(&self, pid: u32) -> Result<TensorDrops, MapError> {
        Ok(bytemuck::must_cast(self.tensor_drops.get(&drop_slot(pid), 0)?))
    }

    /// Probes functions of our own.
    pub fn probe_own<const N: usize>(&mut self, functions: [*const (); N]) -> Result<()> {
        let (file, offsets) = own_code(functions)?;
        self.uprobes.attach(&file, &offsets.map(Site::own))
    }

    /// The inode that probes on this library would go on.
    pub(super) fn real_inode(&mut self, library: &File) -> Result<RealInode> {
        self.uprobes.real_inode(library)
    }

    pub(super) fn probe_file(&mut self, library: &File, sites: &[Site]) -> Result<()> {
        self.uprobes.attach(library, sites)?;
        if self.has_own_probes.is_none() {
            let probed = self.probe_own(probe_overhead::TIMED_FUNCTIONS);
            self.has_own_probes =
                Some(probed.inspect_err(|error| log::debug!("{error:#}")).is_ok());
            self.time_traps();
        }
        Ok(())
    }

    /// Brings [`Self::probe_overhead`] up to date.
    pub fn time_traps(&mut self) {
        if self.has_own_probes == Some(true) {
            self.probe_overhead.time_traps(&self.sampling, self.uprobes.declines_returns());
        }
    }

    /// Whether probes come off quickly enough for launches to be probed in windows of time.
    pub fn has_windows(&self) -> bool {
        self.uprobes.has_windows()
    }

    /// Puts the probes on launches back, and returns the monotonic time. `None` if the old ones are still closing.
    pub fn probe_launches(&mut self) -> Result<Option<u64>> {
        Ok(self.uprobes.restore_launches()?.then(|| {
            self.sampling.ignore_launches(false);
            clock::monotonic()
        }))
    }

    /// Stops reporting launches at once, takes their probes off, and returns the monotonic time.
    pub fn ignore_launches(&mut self) -> u64 {
        self.sampling.ignore_launches(true);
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

fn file_prefixes(libraries: &[&Library]) -> Result<[FilePrefix; MAX_LIBRARIES as usize]> {
    let mut prefixes = [FilePrefix::zeroed(); _];
    ensure!(libraries.len() <= prefixes.len(), "over {MAX_LIBRARIES} libraries are to be probed");
    for (prefix, library) in prefixes.iter_mut().zip(libraries) {
        *prefix = FilePrefix::new(library.file_prefix)
            .with_context(|| format!("the file name of {} is too long", library.name))?;
    }
    Ok(prefixes)
}
