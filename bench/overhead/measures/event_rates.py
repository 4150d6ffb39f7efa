"""Slowdown and accuracy when launches, context switches or ioctls come thick and fast.

Each line's count is held against the job's own, over all rounds. For switches it is each line's
wall time; CPU samples are too few to split that finely, so they are shared out by the truth.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Iterator

from ..gpuprof import BUDGET_OFF, Gpuprof
from ..job import Job, Tally, total
from ..setting import Setting
from ..table import Row, at_most, percent, result, time_ratio
from ..window import Window, watch

# Up to this rate, that of the busiest real jobs, the target is stricter.
REAL_RATE = 20_000
# A line's error falls with the root of the events that are sent, and launches get the fewest.
SECONDS = {"launches": 20, "ioctls": 6, "switches": 3}


@dataclass
class Rounds:
    """What came of one set of flags."""

    windows: list[Window] = field(default_factory=list)
    recorded: list[Tally] = field(default_factory=list)
    true: list[Tally] = field(default_factory=list)
    estimates: list[float] = field(default_factory=list)
    calls: int = 0
    lost: int = 0

    def add(self, setting: Setting, kind: str, gpuprof: Gpuprof, seconds: float) -> None:
        window = watch(setting, gpuprof, seconds)
        truth = window.truth
        turns = {line: count for line, count in truth.items() if line.startswith("line_")}
        if kind == "switches":
            wall = gpuprof.view("wall", must_hold="line_")
            shares = {line: count / truth["units"] for line, count in turns.items()}
            # The CPU samples are too few to split four ways to 3%, whatever is thinned.
            cpu = wall.under("block") - wall.under("block", holding=";[wait]")
            waits = {line: wall.under(line, holding=";[wait]") for line in turns}
            self.recorded.append({line: waits[line] + cpu * shares[line] for line in turns})
            self.true.append({line: truth["seconds"] * 1e6 * shares[line] for line in turns})
        else:
            calls = gpuprof.view(kind, must_hold="line_")
            self.recorded.append({line: calls.under(line) for line in turns})
            self.true.append(turns)
            self.calls += calls.total()
        self.windows.append(window)
        self.estimates.append(gpuprof.estimated_cost())
        self.lost += gpuprof.lost_events()

    @property
    def slowdowns(self) -> list[float]:
        return [window.slowdown for window in self.windows]

    @property
    def truth(self) -> Tally:
        return total(*(window.truth for window in self.windows))

    @property
    def error(self) -> float:
        """That of the worst line, over all rounds together."""
        return worst_error(total(*self.recorded), total(*self.true))

    @property
    def errors(self) -> list[float]:
        return list(map(worst_error, self.recorded, self.true))

    def accuracy(self) -> str:
        text = f"{self.error:.1%} over {self.truth['wall']:.0f} s"
        if len(self.windows) > 1:
            text += f" (up to {max(self.errors):.1%} in a round)"
        return text + (f"; {self.lost:,} events lost" if self.lost else "")


def worst_error(recorded: Tally, true: Tally) -> float:
    return max(abs(recorded[line] / true[line] - 1) for line in true)


def measure(kind: str, rate: int, setting: Setting) -> Iterator[Row]:
    default, off = Rounds(), Rounds()
    variables = setting.simulated_gpu if kind == "launches" else {}
    with Job(setting, ["events.py", kind, str(rate)], variables=variables) as job:
        for _ in setting.rounds(3):
            default.add(setting, kind, Gpuprof(setting, job), SECONDS[kind])
            unlimited = Gpuprof(setting, job, *BUDGET_OFF)
            unlimited.settling_seconds = 0.3
            off.add(setting, kind, unlimited, 1)

    slowest, roughest = (0.03, 0.02) if rate <= REAL_RATE else (0.05, 0.03)
    alone = total(*(window.alone for window in default.windows))
    name = "context switches" if kind == "switches" else kind
    yield Row(
        f"Slowdown at {rate:,} {name} a second ({alone['events'] / alone['seconds']:,.0f} made)",
        percent(default.slowdowns),
        "",
        f"at most {slowest:.0%}",
        at_most(default.slowdowns, slowest),
    )
    whose = ", for one of the two threads" if kind == "switches" else ""
    yield Row(f"… gpuprof's own estimate{whose}", percent(default.estimates))
    if rate <= REAL_RATE:
        made = round(default.truth["events"])
        counted = f"{default.calls:,} of {made:,}"
        yield Row("… calls counted", counted, "", "exact", result(default.calls == made))
    is_accurate = result(default.error <= roughest)
    if min(default.errors) <= roughest < max(default.errors):
        is_accurate += ", not in every round"
    yield Row(
        "… worst line's error", default.accuracy(), "", f"at most {roughest:.0%}", is_accurate
    )
    yield Row(
        "… slowdown with `--budget off`",
        percent(off.slowdowns),
        time_ratio(default.slowdowns, off.slowdowns),
    )
    yield Row("… worst line's error with `--budget off`", off.accuracy())
