"""The rows of the table, and how figures are written in them."""

from __future__ import annotations

import statistics
from typing import Iterable, NamedTuple, Sequence

HEADING = "| Measure | Figure | Ratio | Target | Result |\n|---|---|---|---|---|"


class Row(NamedTuple):
    measure: str
    figure: str
    ratio: str = ""
    target: str = ""
    result: str = ""

    def __str__(self) -> str:
        return f"| {' | '.join(self)} |"


def spread(rounds: Iterable[float], unit: str, digits: int = 2, scale: float = 1) -> str:
    """The median, and the range if there were several rounds."""
    values = sorted(value * scale for value in rounds)
    median = f"{statistics.median(values):,.{digits}f}{unit}"
    if len(values) == 1:
        return median
    return f"{median} ({values[0]:,.{digits}f} to {values[-1]:,.{digits}f})"


def percent(rounds: Iterable[float], digits: int = 1) -> str:
    return spread(rounds, "%", digits, scale=100)


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """Round by round, since the machine's speed changes between rounds."""
    return [one / other for one, other in zip(ours, theirs)]


def time_ratio(our_slowdowns: Sequence[float], theirs: Sequence[float]) -> str:
    """That of running times. One of slowdowns would be all noise where they are small."""
    return spread(
        ratios([1 + slowdown for slowdown in our_slowdowns], [1 + slowdown for slowdown in theirs]),
        "×",
    )


def result(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def at_most(rounds: Sequence[float], limit: float) -> str:
    """Goes by the median, and says so if the rounds disagree."""
    is_close = min(rounds) <= limit < max(rounds)
    return result(statistics.median(rounds) <= limit) + (", not in every round" if is_close else "")
