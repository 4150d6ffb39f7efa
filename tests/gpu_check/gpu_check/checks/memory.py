"""A job takes more memory, while `record`, `ps`, `doctor` and nvidia-smi look at it."""

from __future__ import annotations

import json
import time
from typing import Any, Callable, NamedTuple

from ..job import Job
from ..machine import Machine
from ..outcomes import Checks, Outcome, Skipped, finding, now, verdict
from ..recording import Recording
from ..sessions import Sessions

MIB = 1 << 20
# nvidia-smi rounds, and the driver adds page tables to a large allocation.
ERROR_BYTES = 16 * MIB
# gpuprof lists a GPU's processes once a second.
HOLD_SECONDS = 2.5


class Sight(NamedTuple):
    """nvidia-smi's figures at one moment."""

    by_pid: dict[int, int]
    all_gpus: int


class Run(NamedTuple):
    pid: int
    before: Callable[[], Sight]
    holding: Callable[[], Sight]
    ps: Callable[[], Any]
    doctor: Callable[[], dict[str, dict[str, Any]]]
    recording: Recording


def look(machine: Machine, name: str) -> Sight:
    processes = machine.nvidia_smi(f"{name}-processes", "compute-apps=pid,used_gpu_memory")
    cards = machine.nvidia_smi(f"{name}-cards", "gpu=index,memory.used")
    return Sight(
        {int(pid): int(used) * MIB for pid, used in processes if used.isdigit()},
        sum(int(used) * MIB for _, used in cards if used.isdigit()),
    )


def run(machine: Machine, job: Job) -> Run:
    def ps() -> Any:
        return json.loads(machine.steps.run("ps", [machine.gpuprof, "ps", "--json"]).read("stdout"))

    job.prepare("memory")
    with machine.attached("memory", job.pid) as recorder:
        before = now(lambda: look(machine, "before"))
        reports = job.run()
        end = time.monotonic() + HOLD_SECONDS
        holding = now(lambda: look(machine, "holding"))
        listed = now(ps)
        doctor = now(lambda: machine.ask_doctor("doctor-pid", "-p", job.pid))
        time.sleep(max(0, end - time.monotonic()))
    recording = Recording(machine.gpuprof, recorder, reports)
    return Run(job.pid, before, holding, listed, doctor, recording)


def checks(machine: Machine, sessions: Sessions) -> Checks:
    job = sessions.plain.plan(lambda job: run(machine, job))

    def held() -> int:
        if not job().holding().by_pid.get(job().pid):
            raise Skipped("nvidia-smi has no figure under the job's PID")
        return job().holding().by_pid[job().pid]

    def pids() -> Outcome:
        listed = sorted(job().holding().by_pid)
        whose = "among them" if job().pid in listed else "NOT among them"
        return finding(f"nvidia-smi lists {listed}, and the job's, {job().pid}, is {whose}")

    def growth() -> Outcome:
        machine.need_ebpf()
        before, holding, pid = job().before(), job().holding(), job().pid
        # In a container, some drivers list the job with no memory.
        if before.by_pid.get(pid):
            truth = held() - before.by_pid[pid]
        else:
            truth = holding.all_gpus - before.all_gpus
        return compare(job().recording.weight("gpu-memory", "allocate_more ("), truth)

    def ps() -> Outcome:
        truth = held()
        listed = [process for gpu in job().ps()["gpus"] for process in gpu["processes"] or []]
        return compare(
            sum(process["used_bytes"] or 0 for process in listed if process["pid"] == job().pid),
            truth,
        )

    def whole_gpus() -> Outcome:
        # It needs neither eBPF nor the job's PID, which a container may both withhold.
        if not job().holding().all_gpus:
            raise Skipped("nvidia-smi has no figure for the memory in use")
        cards = [gpu for gpu in job().ps()["gpus"] if gpu["mig_slot"] is None]
        return compare(sum(gpu["used_bytes"] or 0 for gpu in cards), job().holding().all_gpus)

    def doctor() -> Outcome:
        subjects = (f"pid {job().pid}", "its Python", "its libcuda")
        lines = [job().doctor().get(subject) for subject in subjects]
        is_right = all(line and line["status"] == "ok" for line in lines)
        return verdict(is_right, "; ".join(line["finding"] for line in lines if line))

    yield "NVML's PIDs", pids
    yield "total", lambda: compare(job().recording.weight("gpu-memory"), held())
    yield "growth, traced to its line", growth
    yield "ps", ps
    yield "ps, whole GPUs", whole_gpus
    yield "doctor -p", doctor


def compare(found: int, truth: int) -> Outcome:
    detail = f"{found / MIB:.0f} MiB against nvidia-smi's {truth / MIB:.0f} MiB"
    return verdict(found > 0 and abs(found - truth) <= ERROR_BYTES, detail)
