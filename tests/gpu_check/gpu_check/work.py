"""The form in which launches, operations and torch.profiler's events are compared."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Callable, Iterable


@dataclass(frozen=True)
class Work:
    """Like kernels, copies or memsets. `name` is empty if it is not known."""

    kind: str
    name: str
    call: str
    count: int
    microseconds: float
    bytes: int
    frames: list[str]
    operator: str = ""

    def is_in_graph(self) -> bool:
        return "GraphLaunch" in self.call

    def is_under(self, function: str) -> bool:
        # A frame has its file after it, and from Python 3.11 its class in front.
        return any(frame.split(" (")[0].split(".")[-1] == function for frame in self.frames)


def of_kind(kind: str, work: Iterable[Work]) -> list[Work]:
    return [item for item in work if item.kind == kind]


def launched_directly(work: Iterable[Work]) -> list[Work]:
    return [kernel for kernel in of_kind("kernel", work) if not kernel.is_in_graph()]


def count(work: Iterable[Work]) -> int:
    return sum(item.count for item in work)


def microseconds(work: Iterable[Work]) -> float:
    return sum(item.microseconds for item in work)


def grouped(work: Iterable[Work], key: Callable[[str], str]) -> defaultdict[str, list[Work]]:
    groups = defaultdict(list)
    for item in work:
        groups[key(item.name)].append(item)
    return groups
