"""Slowdown, and the profiler's own CPU time, on jobs that only compute.

The CPU time of eBPF programs is spent in the job, and shows as slowdown. `training` takes turns of
15 ms with an unprofiled twin, so what a profiler costs every process is left out. Jobs run on
Python 3.12, but on 3.15 for its sampler. Scalene cannot attach, so it starts a job of its own.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Iterator

from .. import samplers
from ..gpuprof import Gpuprof
from ..job import Job, cost, total
from ..setting import Setting
from ..table import Row, at_most, percent, ratios, spread, time_ratio
from ..window import Window, watch

PEER_SECONDS = 1
# The other peers differ from gpuprof by far more than their rounds do from each other.
PEER_ROUNDS = 2
NOBODY, GPUPROF, AUSTIN = "no profiler, to show the noise", "gpuprof", "Austin"


class Comparison:
    """All the profilers in turn on one job. gpuprof gets whole seconds, as it writes in each."""

    def __init__(self, setting: Setting, job: Job, seconds: float) -> None:
        self.setting, self.seconds = setting, seconds
        self.slowdowns: dict[str, list[float]] = defaultdict(list)
        self.agent_cpu: dict[str, list[float]] = defaultdict(list)
        with job:
            for number in setting.rounds(3):
                self._run_gpuprof(job)
                self._note(AUSTIN, watch(setting, samplers.austin(setting, job), PEER_SECONDS))
                self._run_nobody(job)
                if setting.wants_all_peers and number < PEER_ROUNDS:
                    self._run_other_peers(job)

    def _note(self, name: str, window: Window) -> None:
        self.slowdowns[name].append(window.slowdown)
        self.agent_cpu[name].append(window.agent_cpu)

    def _run_gpuprof(self, job: Job) -> None:
        gpuprof = Gpuprof(self.setting, job)
        self._note(GPUPROF, watch(self.setting, gpuprof, self.seconds))
        cpu = gpuprof.view("cpu", "--native", must_hold=samplers.HOT_SPOT)
        library = "libtorch_cpu.so" if job.python == "pytorch" else "native.so"
        if not cpu.under(samplers.HOT_SPOT, holding=library):
            raise gpuprof.failure(f"has no native frames from {library}")

    def _run_nobody(self, job: Job) -> None:
        seconds = self.setting.seconds(self.seconds)
        before, middle, after = (job.run(seconds * share) for share in (0.2, 1, 0.2))
        self.slowdowns[NOBODY].append(cost(middle) / cost(total(before, after)) - 1)

    def _run_other_peers(self, job: Job) -> None:
        setting = self.setting
        for flags in [(), ("--nonblocking",), ("--native",)]:
            name = " ".join(["py-spy", *(f"`{flag}`" for flag in flags)])
            self._note(name, watch(setting, samplers.py_spy(setting, job, *flags), PEER_SECONDS))

        seconds = setting.seconds(PEER_SECONDS)
        profiled = samplers.run_under_scalene(setting, job, seconds)
        self.slowdowns["Scalene"].append(cost(profiled) / cost(job.run(seconds / 2)) - 1)

        # There is no PyTorch for Python 3.15.
        if job.python != "pytorch":
            with Job(setting, job.script, "python3.15") as newer:
                sampler = samplers.profiling_sampling(setting, newer)
                self._note("Python 3.15's sampler", watch(setting, sampler, PEER_SECONDS))

    def slowdown_rows(self, job: str, limit: float) -> Iterator[Row]:
        ours = self.slowdowns[GPUPROF]
        yield Row(f"Slowdown {job}", percent(ours), "", f"under {limit:.0%}", at_most(ours, limit))
        for name, theirs in self.slowdowns.items():
            if name != GPUPROF:
                yield Row(f"… with {name}", percent(theirs), time_ratio(ours, theirs))

    def cpu_rows(self, job: str, part_of_austins: int) -> Iterator[Row]:
        ours = self.agent_cpu[GPUPROF]
        yield Row(f"Agent CPU {job}", percent(ours, digits=2))
        for name, theirs in self.agent_cpu.items():
            ratio = ratios(ours, theirs)
            row = Row(f"… against {name}", percent(theirs, digits=2), spread(ratio, "×", 3))
            if name == AUSTIN:
                result = at_most(ratio, 1 / part_of_austins)
                row = row._replace(target=f"at most 1/{part_of_austins}", result=result)
            if name != GPUPROF:
                yield row


def simple(setting: Setting) -> Iterator[Row]:
    comparison = Comparison(setting, Job(setting, ["computing.py", "6", "0"]), seconds=1)
    yield from comparison.cpu_rows("on a simple job", part_of_austins=2)


def deep(setting: Setting) -> Iterator[Row]:
    comparison = Comparison(setting, Job(setting, ["computing.py", "100", "64"]), seconds=2)
    yield from comparison.cpu_rows("at 100 frames beside 64 sleeping threads", part_of_austins=10)
    yield from comparison.slowdown_rows("on that job", limit=0.01)


def training(setting: Setting) -> Iterator[Row]:
    with Job(setting, ["training.py"], "pytorch") as twin:
        comparison = Comparison(
            setting, Job(setting, twin.script, twin.python, twin=twin), seconds=3
        )
    yield from comparison.slowdown_rows("on PyTorch CPU training", limit=0.01)
