"""What each way of recording costs a training step, and a loop that does nothing but launch."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

from ..job import Job
from ..machine import EXACT, Machine
from ..outcomes import Checks, Outcome, finding
from ..recording import Recording
from ..sessions import Sessions


def unwatched(job: Job) -> dict[str, Any]:
    job.prepare("timed")
    return job.run()


def checks(machine: Machine, sessions: Sessions) -> Checks:
    plain = sessions.plain.plan(unwatched)

    def baseline() -> Outcome:
        step, launch = plain()["step_seconds"], plain()["launch_seconds"]
        return finding(f"{step * 1e3:.2f} ms a training step, {launch * 1e6:.1f} us a tiny kernel")

    def slowdown(recording: Callable[[], Recording]) -> Outcome:
        keys = ("step_seconds", "launch_seconds")
        step, launch = (recording().reports[key] / plain()[key] for key in keys)
        losses = [line for line in recording().caveats if line.startswith("Lost: ")]
        how = "" if machine.has_ebpf() else ", with no eBPF"
        return finding(
            f"{step:.2f}x a training step, {launch:.2f}x a tiny kernel{how}. {' '.join(losses)}"
        )

    def measuring(recording: Callable[[], Recording]) -> Outcome:
        # A library that gave up would look cheap.
        recording().measured()
        return slowdown(recording)

    yield "plain", baseline
    yield "record", partial(slowdown, sessions.plain.attach("timed", "timed"))
    yield "record --budget off", partial(slowdown, sessions.plain.attach("exact", "timed", *EXACT))
    yield "record --kernel-times", partial(measuring, sessions.measured.record("timed"))
    yield "CUPTI alone", partial(measuring, sessions.cupti.record("timed"))
