"""Reads a torch.profiler trace with none of gpuprof's code, so that it can be a witness."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from .outcomes import Failed
from .work import Work

KINDS = {"kernel": "kernel", "gpu_memcpy": "copy", "gpu_memset": "memset"}
CALLS = ("cuda_runtime", "cuda_driver")
# How the jobs' own ranges start, unlike those that PyTorch opens.
PHASE = "phase "


class Trace:
    def __init__(self, path: Path, reports: dict[str, Any]) -> None:
        self.path, self.reports = path, reports
        events = json.loads(path.read_text("utf-8", "replace"), strict=False)["traceEvents"]
        spans = [event for event in events if event.get("ph") == "X"]
        calls = {correlation(it): it for it in spans if it.get("cat") in CALLS}
        ranges = [it for it in spans if it.get("cat") == "user_annotation"]
        ranges = [it for it in ranges if it["name"].startswith(PHASE)]
        operations = [it for it in spans if it.get("cat") in KINDS]
        kernels = [it for it in operations if it["cat"] == "kernel"]
        if not kernels:
            raise Failed(f"torch.profiler has no kernel in {path.name}")

        # Kineto knows only some of the driver's launch functions, and fewer the older it is.
        operators = {external_id(it): it for it in spans if it.get("cat") == "cpu_op"}
        operators.pop(None, None)
        self.work = [
            work_of(it, calls.get(correlation(it)) or operators.get(external_id(it)), ranges)
            for it in operations
        ]
        self.graph_launches = sum("GraphLaunch" in call["name"] for call in calls.values())
        self.microseconds_in_kernels = union(kernels)


def correlation(event: dict[str, Any]) -> object:
    return event.get("args", {}).get("correlation")


def external_id(event: dict[str, Any]) -> object:
    return event.get("args", {}).get("External id")


def work_of(operation: dict[str, Any], call: dict[str, Any] | None, ranges: list[Any]) -> Work:
    """`call` is what queued it, or failing that its operator."""
    # By time alone, since backward() launches from another thread.
    moment = call["ts"] + call["dur"] / 2 if call else -1
    return Work(
        kind=KINDS[operation["cat"]],
        name=operation["name"],
        call=call["name"] if call else "",
        count=1,
        microseconds=operation["dur"],
        bytes=operation["args"].get("bytes", 0),
        frames=[it["name"][len(PHASE) :] for it in ranges if 0 <= moment - it["ts"] <= it["dur"]],
    )


def union(spans: list[dict[str, Any]]) -> float:
    total = reached = 0.0
    for start, end in sorted((it["ts"], it["ts"] + it["dur"]) for it in spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total
