"""64 processes of 16 threads, against the same activity in four threads."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from ..gpuprof import BUDGET_OFF, Gpuprof
from ..job import Job
from ..setting import Setting
from ..table import Row, at_most, percent, ratios, result, spread

# What counts as following activity, with 256 times the threads.
MOST_GROWTH = 2


class Round(NamedTuple):
    agent_cpu: float
    cpu_per_launch: float
    made: int
    seen: int
    lost: int


def run(setting: Setting, processes: int, threads: int) -> Round:
    with Job(setting, ["crowd.py", str(processes), str(threads)]) as job:
        # With a budget, thinning could hide a cost.
        with Gpuprof(setting, job, *BUDGET_OFF) as gpuprof:
            settling = job.run(setting.seconds(1))
            before = gpuprof.cpu_seconds()
            tally = job.run(setting.seconds(2))
            cpu = gpuprof.cpu_seconds() - before
    made = round(settling["events"] + tally["events"])
    seen = gpuprof.view("launches", must_hold="hot_spot").under("hot_spot")
    return Round(cpu / tally["wall"], cpu / tally["events"], made, seen, gpuprof.lost_events())


def measure(setting: Setting) -> Iterator[Row]:
    many, few = zip(*((run(setting, 64, 16), run(setting, 1, 4)) for _ in setting.rounds(3)))
    made, seen = sum(result.made for result in many), sum(result.seen for result in many)
    lost = sum(result.lost for result in many)
    yield Row(
        "64 processes of 16 threads, `--budget off`",
        f"{lost:,} events lost; {seen:,} of {made:,} launches seen",
        "",
        "none lost",
        result(lost == 0 and seen >= made),
    )
    growth = ratios(
        [result.cpu_per_launch for result in many], [result.cpu_per_launch for result in few]
    )
    yield Row(
        "… agent CPU, against the same activity in 4 threads",
        " and ".join(percent(result.agent_cpu for result in rounds) for rounds in (many, few)),
        spread(growth, "×"),
        f"follows activity: at most {MOST_GROWTH}",
        at_most(growth, MOST_GROWTH),
    )
