"""The other Python profilers, all at gpuprof's rate."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Sequence

from .agent import Agent
from .job import Job, Tally
from .setting import Failure, Setting

RATE = 99
# The numbers of nanosleep and clock_nanosleep on x86-64.
SLEEPS = ("35", "230")
OUTPUT = Path("peer.out")
# The function in which every job that they are given spends its time.
HOT_SPOT = "hot_spot"


def holds_hot_spot(output: Path) -> bool:
    return output.exists() and HOT_SPOT in output.read_text(errors="replace")


class Sampler(Agent):
    def __init__(self, job: Job, command: Sequence[str | Path], greeting: str = "") -> None:
        OUTPUT.unlink(missing_ok=True)
        super().__init__(job, command)
        self._greeting = greeting

    def is_attached(self) -> bool:
        if self._greeting:
            return self._greeting in self.said()
        # One that says nothing has started once it sleeps between samples.
        return Path(f"/proc/{self.pid}/syscall").read_text().split()[0] in SLEEPS

    def check(self) -> None:
        if not holds_hot_spot(OUTPUT):
            raise self.failure(f"has no {HOT_SPOT} in its output")


def py_spy(setting: Setting, job: Job, *flags: str) -> Sampler:
    options = ["-r", str(RATE), "-f", "raw", "-o", str(OUTPUT), "-p", str(job.pid), *flags]
    sampler = Sampler(job, [setting.tools / "peers/bin/py-spy", "record", *options], "Sampling")
    if "--native" in flags:
        # Among many threads, only about 6 of its samples a second succeed.
        sampler.least_seconds = 3
    return sampler


def austin(setting: Setting, job: Job) -> Sampler:
    options = ["-i", str(1_000_000 // RATE), "-o", str(OUTPUT), "-p", str(job.pid)]
    return Sampler(job, [setting.tools / "peers/bin/austin", *options])


def profiling_sampling(setting: Setting, job: Job) -> Sampler:
    """Python 3.15's own. It reads only that version."""
    options = ["-r", str(RATE), "--all-threads", "--collapsed", "-o", str(OUTPUT), str(job.pid)]
    python = setting.python(job.python)
    return Sampler(job, [python, "-m", "profiling.sampling", "attach", *options])


def run_under_scalene(setting: Setting, like: Job, seconds: float) -> Tally:
    """Scalene cannot attach, so it gets a job of its own."""
    output = OUTPUT.with_suffix(".json")
    output.unlink(missing_ok=True)
    runner = ["-m", "scalene", "run", "--cpu-only", "--cpu-sampling-rate", str(1 / RATE)]
    script = [like.script[0], "---", *like.script[1:]]
    variables = {**like.variables, "PYTHONPATH": str(setting.tools / "peers")}
    with Job(setting, script, like.python, variables, [*runner, "-o", output], like.twin) as job:
        job.run(Agent.settling_seconds)
        tally = job.run(seconds)
    profile = json.loads(output.read_text()) if output.exists() else {"files": {}}
    functions = [function for file in profile["files"].values() for function in file["functions"]]
    if not any(function["line"] == HOT_SPOT for function in functions):
        raise Failure(f"Scalene has no {HOT_SPOT} in its output, on {like.script[0]}")
    return tally
