"""A job that keeps the GPU busy ends by asking for more memory than the card has."""

from __future__ import annotations

from .. import comparisons
from ..job import Job
from ..machine import Machine
from ..outcomes import Checks, Failed, Outcome, verdict
from ..recording import Recording
from ..sessions import Sessions


def run_out(job: Job) -> Job:
    job.prepare("too_large")
    try:
        job.run()
    except Failed as error:
        if "out of memory" in str(error):
            return job
        raise
    raise Failed("the job was given twice the card's memory")


def checks(machine: Machine, sessions: Sessions) -> Checks:
    ended = sessions.recorded.plan(run_out, machine.need_ebpf)

    def recording() -> Recording:
        return sessions.recorded.recording_of(ended())

    def line() -> Outcome:
        lines = [finding["line"] for finding in recording().findings("out-of-memory")]
        labels = [line["label"] for line in lines if line]
        is_right = bool(labels) and all("allocate_too_much (" in label for label in labels)
        return verdict(is_right, ", ".join(labels) or "no such finding, or it has no line")

    yield "verdict", lambda: comparisons.verdict_is("out-of-memory", recording().report())
    yield "its line", line
