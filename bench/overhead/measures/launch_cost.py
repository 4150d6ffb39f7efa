"""The time added to one launch on NVIDIA's libcuda.

With no device, the launches fail at once. bpftrace probes the entry, which the kernel single-steps,
and that is most of its time. The empty probes are our own, since Debian's bpftrace cannot probe
inside a function. gpuprof needs a return probe too, to see errors and waits for a full queue. The
rest of its time is mostly reads of the job's memory: 5 for plain frames, about 10 under torch.nn.
"""

from __future__ import annotations

from typing import Iterable, Iterator

from ..gpuprof import BUDGET_OFF, Gpuprof
from ..job import Job
from ..probes import Bpftrace, EmptyProbe
from ..setting import Setting
from ..table import Row, at_most, ratios, spread
from ..window import watch

SECONDS = 0.5


def on_plain_python(setting: Setting) -> Iterator[Row]:
    ours, stacks, empty, returning = [], [], [], []
    with Job(setting, ["bursts.py"]) as job:
        for _ in setting.rounds(5):
            ours.append(added_by_gpuprof(setting, job))
            empty.append(watch(setting, EmptyProbe(setting, job), SECONDS).added_seconds)
            both = EmptyProbe(setting, job, "and-return")
            returning.append(watch(setting, both, SECONDS).added_seconds)
            stacks.append(added_by_counting_stacks(setting, job))

    yield Row("Time added to a launch, 40 frames, `--budget off`", microseconds(ours))
    yield against("bpftrace's `@[ustack] = count()`", ours, stacks, "at most 1/6", 1 / 6)
    yield against("an empty probe on an emulated instruction", ours, empty, "at most 3", 3)
    yield against("that and an empty return probe", ours, returning)


def under_modules(setting: Setting) -> Iterator[Row]:
    ours, stacks = [], []
    with Job(setting, ["module_bursts.py"], "pytorch") as job:
        for _ in setting.rounds(5):
            ours.append(added_by_gpuprof(setting, job))
            stacks.append(added_by_counting_stacks(setting, job))

    yield Row("Time added to a launch under `torch.nn.Module` calls", microseconds(ours))
    yield against("bpftrace's `@[ustack] = count()`", ours, stacks, "at most 1/4", 1 / 4)


def added_by_gpuprof(setting: Setting, job: Job) -> float:
    gpuprof = Gpuprof(setting, job, *BUDGET_OFF)
    # There is no budget to settle.
    gpuprof.settling_seconds = 0.3
    window = watch(setting, gpuprof, SECONDS)
    launches = gpuprof.view("launches", must_hold="line_")
    # A launch that is dropped is cheap.
    for line, count in window.truth.items():
        if line.startswith("line_") and launches.under(line) != count:
            raise gpuprof.failure(f"has {launches.under(line)} of {line}'s {count:.0f} launches")
    return window.added_seconds


def added_by_counting_stacks(setting: Setting, job: Job) -> float:
    bpftrace = Bpftrace(setting, job)
    window = watch(setting, bpftrace, SECONDS)
    if bpftrace.count() < window.profiled["units"]:
        raise bpftrace.failure(f"counted {bpftrace.count()} of {window.truth['units']:.0f} calls")
    return window.added_seconds


def microseconds(rounds: Iterable[float]) -> str:
    return spread(rounds, " µs", scale=1e6)


def against(
    peer: str, ours: list[float], theirs: list[float], target: str = "", limit: float | None = None
) -> Row:
    ratio = ratios(ours, theirs)
    result = "" if limit is None else at_most(ratio, limit)
    return Row(f"… against {peer}", microseconds(theirs), spread(ratio, "×", 3), target, result)
