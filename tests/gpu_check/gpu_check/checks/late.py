"""gpuprof attaches to a job that has loaded and run all its kernels."""

from __future__ import annotations

from .. import comparisons
from ..machine import EXACT, Machine
from ..outcomes import Checks, Outcome, verdict
from ..recording import Recording
from ..sessions import Sessions
from ..work import Work
from .training import unnamed_launches


def checks(machine: Machine, sessions: Sessions) -> Checks:
    trace = sessions.trace("eager")
    attached = sessions.plain.attach("late", "eager", *EXACT)

    def with_probes() -> Recording:
        machine.need_ebpf()
        return attached()

    def probed() -> list[Work]:
        return with_probes().probed()

    def stacks() -> Outcome:
        time = attached().weight("wall", "serve (harness.py:", "train (pytorch.py:")
        return verdict(time > 0, f"{comparisons.milliseconds(time)} in the training loop")

    def lines() -> Outcome:
        return comparisons.lines(probed(), comparisons.kernels_by_range(trace().work))

    yield "Python stacks", stacks
    yield "launches", lambda: comparisons.launch_counts(probed(), trace().work, 0)
    yield "launches by line", lines
    yield "launch names", lambda: comparisons.launch_names(probed(), trace().work)
    yield "operators", lambda: comparisons.operators(probed(), trace().operators)
    yield "launches with no name", lambda: unnamed_launches(with_probes())
