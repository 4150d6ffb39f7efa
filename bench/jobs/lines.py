"""Four lines that take turns, with 40, 30, 20 and 10% of the events."""

from __future__ import annotations

import collections
from typing import Callable

from serving import renamed

TURNS = [f"line_{letter}" for letter in "abacbadbac"]


def _line(event: Callable[[], object]) -> None:
    event()


def schedule(events: int) -> list[Callable[[Callable[[], object]], None]]:
    """A function for each event, to call it with."""
    lines = {name: renamed(_line, name) for name in set(TURNS)}
    return [lines[name] for name in TURNS] * (events // len(TURNS))


def truth(events: int) -> dict[str, float]:
    """How many of those events each line makes."""
    return dict(collections.Counter(TURNS * (events // len(TURNS))))
