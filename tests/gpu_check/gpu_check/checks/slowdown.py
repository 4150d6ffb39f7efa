"""What each way of recording costs a training step, and a loop that does nothing but launch."""

from __future__ import annotations

from ..machine import Machine
from ..outcomes import Checks, Outcome, finding, once


def checks(machine: Machine) -> Checks:
    job = machine.job("pytorch", "timed")
    plain = once(lambda: machine.steps.run("timed-plain", job).reports())

    def baseline() -> Outcome:
        step, launch = plain()["step_seconds"], plain()["launch_seconds"]
        return finding(f"{step * 1e3:.2f} ms a training step, {launch * 1e6:.1f} us a tiny kernel")

    def slowdown(name: str, *flags: str) -> Outcome:
        recording = machine.record(f"timed-{name}", job, *flags)
        if "--kernel-times" in flags:
            # A library that gave up would look cheap.
            recording.measured()
        keys = ("step_seconds", "launch_seconds")
        step, launch = (recording.reports[key] / plain()[key] for key in keys)
        losses = [line for line in recording.caveats if line.startswith("Lost: ")]
        how = "" if machine.has_ebpf() else ", with no eBPF"
        return finding(
            f"{step:.2f}x a training step, {launch:.2f}x a tiny kernel{how}. {' '.join(losses)}"
        )

    yield "plain", baseline
    yield "record", lambda: slowdown("record", "--budget", "3%")
    yield "record --budget off", lambda: slowdown("exact")
    yield "record --kernel-times", lambda: slowdown("times", "--kernel-times")
    # Stacks are then read from outside, and rarely, so this is the cost of CUPTI and its client.
    yield "CUPTI alone", lambda: slowdown("cupti", "--kernel-times", "--no-ebpf", "-r", "1")
