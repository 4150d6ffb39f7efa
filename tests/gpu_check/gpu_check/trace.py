"""Reads a torch.profiler trace with none of gpuprof's code, so that it can be a reference."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Dict

from .outcomes import Failed
from .work import Work

KINDS = {"kernel": "kernel", "gpu_memcpy": "copy", "gpu_memset": "memset"}
CALLS = ("cuda_runtime", "cuda_driver")
# How the jobs' own ranges start, unlike those that PyTorch opens.
PHASE = "phase "

Event = Dict[str, Any]


class Trace:
    def __init__(self, path: Path, reports: dict[str, Any]) -> None:
        self.path, self.reports = path, reports
        events = json.loads(path.read_text("utf-8", "replace"), strict=False)["traceEvents"]
        spans = [event for event in events if event.get("ph") == "X"]
        calls = {correlation(span): span for span in spans if span.get("cat") in CALLS}
        ranges = [span for span in spans if span.get("cat") == "user_annotation"]
        ranges = [span for span in ranges if span["name"].startswith(PHASE)]
        operations = [span for span in spans if span.get("cat") in KINDS]
        kernels = [span for span in operations if span["cat"] == "kernel"]
        if not kernels:
            raise Failed(f"torch.profiler has no kernel in {path.name}")

        # Kineto knows only some of the driver's launch functions, and fewer the older it is.
        operators = {external_id(span): span for span in spans if span.get("cat") == "cpu_op"}
        operators.pop(None, None)
        self.work = [
            work_of(
                operation,
                calls.get(correlation(operation)),
                operators.get(external_id(operation)),
                ranges,
            )
            for operation in sorted(operations, key=lambda operation: operation["ts"])
        ]
        self.operators = {operator["name"] for operator in operators.values()}
        self.graph_launches = sum("GraphLaunch" in call["name"] for call in calls.values())
        self.microseconds_in_kernels = union(kernels)


def correlation(event: Event) -> object:
    return event.get("args", {}).get("correlation")


def external_id(event: Event) -> object:
    return event.get("args", {}).get("External id")


def work_of(
    operation: Event, call: Event | None, operator: Event | None, ranges: list[Event]
) -> Work:
    call = call or operator
    # By time alone, since backward() launches from another thread.
    moment = call["ts"] + call["dur"] / 2 if call else -1
    return Work(
        kind=KINDS[operation["cat"]],
        name=operation["name"],
        call=call["name"] if call else "",
        count=1,
        microseconds=operation["dur"],
        bytes=operation["args"].get("bytes", 0),
        frames=[
            span["name"][len(PHASE) :] for span in ranges if 0 <= moment - span["ts"] <= span["dur"]
        ],
        operator=operator["name"] if operator else "",
    )


def union(spans: list[Event]) -> float:
    total = reached = 0.0
    for start, end in sorted((span["ts"], span["ts"] + span["dur"]) for span in spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total
