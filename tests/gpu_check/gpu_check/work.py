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
    return [it for it in work if it.kind == kind]


def launched_directly(work: Iterable[Work]) -> list[Work]:
    return [it for it in of_kind("kernel", work) if not it.is_in_graph()]


def count(work: Iterable[Work]) -> int:
    return sum(it.count for it in work)


def microseconds(work: Iterable[Work]) -> float:
    return sum(it.microseconds for it in work)


def grouped(work: Iterable[Work], key: Callable[[str], str]) -> defaultdict[str, list[Work]]:
    groups = defaultdict(list)
    for it in work:
        groups[key(it.name)].append(it)
    return groups
