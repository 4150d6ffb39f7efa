"""Profilers that come late: gpuprof to a running job, and torch.profiler to one under gpuprof."""

from __future__ import annotations

import os
import re
import signal

from .. import comparisons
from ..machine import Machine
from ..outcomes import Checks, Outcome, Skipped, once, verdict
from ..recording import Recording
from ..trace import Trace
from ..work import Work
from .training import unnamed_launches

UNDER_WAY = "Press Ctrl-C to stop"
TAKEN = re.compile(r"CUPTI.*(another|other) profiler|(another|other) profiler.*CUPTI")


def checks(machine: Machine) -> Checks:
    job = machine.job("pytorch", "late")
    trace = once(lambda: machine.profile("late-profiler", job))

    @once
    def attached() -> Recording:
        with machine.steps.start("late-job", job) as target:
            target.wait_for("stdout", "paused warm")
            command = [
                machine.gpuprof,
                "record",
                "--no-sudo",
                "-o",
                "late-record",
                "-p",
                target.process.pid,
            ]
            command += ["--budget", "off"]
            with machine.steps.start("late-record", command) as recorder:
                recorder.wait_for("stderr", UNDER_WAY)
                target.resume()
                target.wait_for("stdout", "paused done")
                os.kill(recorder.process.pid, signal.SIGINT)
                recorder.finish()
            target.finish()
        return machine.recording_of(recorder)

    def with_probes() -> Recording:
        machine.need_ebpf()
        return attached()

    def probed() -> list[Work]:
        return with_probes().probed()

    def stacks() -> Outcome:
        time = attached().weight("wall", "late (pytorch.py:", "train (pytorch.py:")
        return verdict(time > 0, f"{comparisons.milliseconds(time)} in the training loop")

    def lines() -> Outcome:
        return comparisons.lines(probed(), comparisons.kernels_by_range(trace().work))

    def launch_names() -> Outcome:
        if not any(it.name for it in probed()):
            raise Skipped("no launch has a name, as when this PyTorch is stripped of its symbols")
        return comparisons.launch_names(probed(), trace().work)

    rival_path = machine.steps.folder / "rival.json"
    rival_job = [*job, "--trace", str(rival_path)]
    rival = once(lambda: machine.record("rival", rival_job, "--kernel-times"))

    def rival_events() -> Outcome:
        return comparisons.kernel_names(Trace(rival_path, rival().reports).work, trace().work)

    def rival_times() -> Outcome:
        return comparisons.kernel_times(Trace(rival_path, rival().reports).work, trace().work)

    def rival_note() -> Outcome:
        notes = list(filter(TAKEN.search, rival().caveats))
        return verdict(bool(notes), " ".join(notes or ["no such note:", *rival().caveats]))

    yield "Python stacks", stacks
    yield "launches", lambda: comparisons.launch_counts(probed(), trace().work, 0)
    yield "launches by line", lines
    yield "launch names", launch_names
    yield "launches with no name", lambda: unnamed_launches(with_probes())
    yield "own profiler: kernels", rival_events
    yield "own profiler: times", rival_times
    yield "own profiler: the note", rival_note
