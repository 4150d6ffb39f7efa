"""Copies that look like trouble and are none, each beside one that is."""

from __future__ import annotations

from functools import partial
from typing import Callable

from .. import comparisons
from ..comparisons import milliseconds
from ..machine import Machine
from ..outcomes import Checks, Outcome, verdict
from ..recording import Recording
from ..sessions import Sessions

# PyTorch waits for the last piece of a copy, which the driver has staged by then.
MOST_IDLE_SHARE = 0.25
LEAST_BUSY_SHARE = 0.5


def pageable_checks(machine: Machine, sessions: Sessions) -> Checks:
    # Only from the start can gpuprof know that the memory is pageable.
    launched = sessions.recorded.record("pageable", machine.need_ebpf)
    attached = sessions.plain.attach("pageable", "pageable", needs=machine.need_ebpf)
    for how, recording in (("launched", launched), ("attached", attached)):
        yield f"{how}: idle GPU", partial(waits, recording, "upload_to_idle_gpu", False)
        yield f"{how}: behind kernels", partial(waits, recording, "upload_behind_kernels", True)


def waits(recording: Callable[[], Recording], function: str, is_waiting: bool) -> Outcome:
    total = recording().reports["seconds_under"][function] * 1e6
    seen = recording().weight("wall", f"{function} (")
    waited = recording().weight("wall", f"{function} (", "[wait] gpu")
    is_right = waited > LEAST_BUSY_SHARE * total if is_waiting else waited < MOST_IDLE_SHARE * total
    detail = f"{milliseconds(waited)} of {milliseconds(total)} in uploads is a wait for the GPU"
    return verdict(is_right and seen > 0, detail)


def feeding_checks(machine: Machine, sessions: Sessions) -> Checks:
    graph = sessions.plain.attach("fed-graph", "fed_graph", needs=machine.need_ebpf)
    kernel = sessions.plain.attach("fed-kernel", "fed_kernel", needs=machine.need_ebpf)
    yield "a copy for each replay", lambda: repeated_copy(graph(), False)
    yield "a copy for each kernel", lambda: repeated_copy(kernel(), True)
    yield "verdict on the replays", lambda: comparisons.verdict_is("gpu-bound", graph().report())


def repeated_copy(recording: Recording, is_due: bool) -> Outcome:
    copies = sum(work.count for work in recording.probed() if work.kind == "copy")
    is_raised = bool(recording.findings("repeated-copy"))
    detail = f"{'a' if is_raised else 'no'} repeated-copy finding, for {copies} copies"
    return verdict(is_raised == is_due and copies > 0, detail)
