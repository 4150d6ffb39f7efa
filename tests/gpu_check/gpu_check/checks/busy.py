"""A loop that does nothing but wait for matrix products, in PyTorch, JAX or CuPy.

Its GPU is busy for as long as it runs, so the job's own clock is the reference.

The JAX job has run only on JAX's CPU backend. The CuPy job has never run: CuPy has NVIDIA's runtime
built in, which does not start on the simulated driver.
"""

from __future__ import annotations

from typing import Callable

from .. import comparisons
from ..comparisons import milliseconds
from ..machine import EXACT, Machine
from ..outcomes import Checks, Outcome, is_near, verdict
from ..recording import Recording
from ..sessions import Sessions
from ..work import microseconds, of_kind
from .training import probes_against_cupti, unnamed_launches, unseen_launches

# The GPU rests from the end of each wait until the next launch.
TIME_ERROR = 0.15


def pytorch_checks(machine: Machine, sessions: Sessions) -> Checks:
    return checks(machine, sessions.measured.record("matmul"))


def other_checks(framework: str, machine: Machine, sessions: Sessions) -> Checks:
    session = sessions.add(framework, "other_frameworks", *EXACT, "--kernel-times")
    return checks(machine, session.record(framework))


def checks(machine: Machine, recording: Callable[[], Recording]) -> Checks:
    def with_probes() -> Recording:
        recording()
        machine.need_ebpf()
        return recording()

    def against_clock(found: float, key: str) -> Outcome:
        truth = recording().reports[key] * 1e6
        detail = f"{milliseconds(found)} against {milliseconds(truth)} by the job's clock"
        return verdict(is_near(found, truth, TIME_ERROR), detail)

    def kernel_times() -> Outcome:
        return against_clock(microseconds(of_kind("kernel", recording().measured())), "seconds")

    def waits() -> Outcome:
        waited = with_probes().weight("wall", "wait_for_products (", "[wait] gpu")
        return against_clock(waited, "wait_seconds")

    yield "kernel times", kernel_times
    yield "verdict", lambda: comparisons.verdict_is("gpu-bound", recording().report())
    yield "waits for the GPU", waits
    yield "launches: uprobes, CUPTI", lambda: probes_against_cupti(with_probes())
    yield "launches past the probes", lambda: unseen_launches(with_probes())
    yield "launches with no name", lambda: unnamed_launches(with_probes())
