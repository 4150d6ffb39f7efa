"""A job under `--kernel-times` starts torch.profiler, with kernels queued and with no pause."""

from __future__ import annotations

import re

from .. import comparisons
from ..machine import Machine
from ..outcomes import Checks, Outcome, verdict
from ..sessions import Sessions, tracing
from ..trace import Trace
from ..work import Work

TAKEN = re.compile(r"CUPTI.*(another|other) profiler|(another|other) profiler.*CUPTI")


def checks(machine: Machine, sessions: Sessions) -> Checks:
    alone = sessions.profiled.plan(tracing("eager", "profile_in_full_flow", "hand-over-alone"))
    taken = sessions.cupti.plan(tracing("eager", "profile_in_full_flow", "hand-over"))

    def kernels() -> Outcome:
        return comparisons.kernel_names(training(taken()), training(alone()))

    def times() -> Outcome:
        return comparisons.kernel_times(training(taken()), training(alone()))

    def note() -> Outcome:
        taken()
        caveats = sessions.cupti.recording_of(sessions.cupti.jobs[-1]).caveats
        notes = list(filter(TAKEN.search, caveats))
        return verdict(bool(notes), " ".join(notes or ["no such note:", *caveats]))

    yield "its kernels", kernels
    yield "its times", times
    yield "the note", note


def training(trace: Trace) -> list[Work]:
    """Without what was queued before the profiler started, of which it may have any part."""
    return [work for work in trace.work if work.frames]
