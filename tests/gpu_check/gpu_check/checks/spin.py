"""Kernels of known length, with no PyTorch: the one job whose truth needs no reference."""

from __future__ import annotations

from collections import Counter

from .. import comparisons
from ..comparisons import milliseconds
from ..machine import EXACT, Machine
from ..outcomes import Checks, Outcome, finding, is_near, once, verdict
from ..recording import Recording
from ..sessions import Sessions
from ..work import microseconds, of_kind

TIME_ERROR = 0.02
# NVML's period can be as long as half of this job.
ESTIMATE_ERROR = 0.30
MISPLACED_SHARE = 0.05
# The waits in `few_long_kernels` set twice this much apart, so all cannot stay at the root.
PLACED_SHARE = 0.2


def checks(machine: Machine, sessions: Sessions) -> Checks:
    job = machine.job("spin")
    recorded = once(lambda: machine.record("spin-record", job, *EXACT))
    measured = once(lambda: machine.record("spin-times", job, *EXACT, "--kernel-times"))
    polled = once(lambda: machine.record("spin-no-ebpf", job, "--kernel-times", "--no-ebpf"))

    def probed() -> Recording:
        machine.need_ebpf()
        return recorded()

    def launches() -> Outcome:
        return comparisons.lines(probed().probed(), probed().reports["kernels_under"])

    def estimate() -> Outcome:
        found = recorded().weight("gpu", "(estimated)")
        return against_total(found, recorded(), ESTIMATE_ERROR)

    def estimate_by_line() -> Outcome:
        truth = probed().reports["microseconds_under"]
        found = {name: probed().weight("gpu", "(estimated)", f"{name} (") for name in truth}
        # A function may get less than it had, since the estimate can stop at its caller.
        misplaced = sum(max(0, found[name] - truth[name]) for name in truth) / sum(truth.values())
        placed = sum(found.values()) / sum(truth.values())
        detail = f"{misplaced:.0%} is misplaced, and {placed:.0%} reaches the launching functions"
        return verdict(misplaced < MISPLACED_SHARE and placed > PLACED_SHARE, detail)

    def times_by_line() -> Outcome:
        machine.need_ebpf()
        return verdict(*by_line(measured()))

    def times_without_ebpf() -> Outcome:
        found = microseconds(of_kind("kernel", polled().measured()))
        return against_total(found, polled(), TIME_ERROR)

    def ioctls_of(function: str) -> Outcome:
        counts: Counter[str] = Counter()
        for row in probed().table("calls"):
            if row["kind"] == "ioctl" and f"{function} (" in row["stack"]:
                what = (row["function"], row["object"], row["bytes_each"], row["error"])
                counts[" ".join(filter(None, what))] += int(row["calls"])
        return finding(", ".join(f"{n} x {what}" for what, n in counts.items()) or "none")

    def context_ioctls() -> Outcome:
        spaces = probed().weight("ioctls", "make_context (", "UVM_REGISTER_GPU_VASPACE")
        every = probed().weight("ioctls", "make_context (")
        return finding(f"{spaces} x UVM_REGISTER_GPU_VASPACE among {every} ioctls")

    yield "launches by line", launches
    yield "NVML's estimate", estimate
    yield "NVML's estimate by line", estimate_by_line
    yield "kernel times by line", times_by_line
    yield "kernel times, no eBPF", times_without_ebpf
    yield "inferred lines, no eBPF", lambda: finding(by_line(polled())[1])
    yield "ioctls of one context", context_ioctls
    yield "ioctls of cuMemHostAlloc", lambda: ioctls_of("pin_host_memory")
    yield "ioctls of cuMemAlloc", lambda: ioctls_of("allocate_on_gpu")
    yield "ioctls of launches", lambda: ioctls_of("many_short_kernels")


def against_total(found: float, recording: Recording, error: float) -> Outcome:
    truth = sum(recording.reports["microseconds_under"].values())
    detail = f"{milliseconds(found)} against {milliseconds(truth)}"
    return verdict(is_near(found, truth, error), detail)


def by_line(recording: Recording) -> tuple[bool, str]:
    kernels, truth = (
        of_kind("kernel", recording.measured()),
        recording.reports["microseconds_under"],
    )
    found = {
        name: microseconds(kernel for kernel in kernels if kernel.is_under(name)) for name in truth
    }
    parts = (
        f"{name} {milliseconds(found[name])} against {milliseconds(truth[name])}" for name in truth
    )
    return all(is_near(found[name], truth[name], TIME_ERROR) for name in truth), ", ".join(parts)
