"""What a process pays while gpuprof records another."""

from __future__ import annotations

from typing import Iterator

from ..gpuprof import Gpuprof
from ..job import Job, cost, total
from ..setting import Setting
from ..table import Row, ratios, spread

EVENTS = {"system call": "a system call", "ioctl": "an ioctl", "context switch": "a context switch"}


def measure(setting: Setting) -> Iterator[Row]:
    alone, beside, launches = [], [], []
    seconds = setting.seconds(0.3)
    target, neighbour = Job(setting, ["bursts.py"]), Job(setting, ["bursts.py"])
    with target, neighbour, Job(setting, ["bystander.py"]) as bystander:
        for _ in setting.rounds(9):
            before, unprobed = bystander.run(seconds / 2), neighbour.run(seconds / 2)
            with Gpuprof(setting, target) as gpuprof:
                target.run(0.1)
                beside.append(bystander.run(seconds))
                probed = neighbour.run(seconds)
            alone.append(total(before, bystander.run(seconds / 2)))
            launches.append(cost(probed) - cost(total(unprobed, neighbour.run(seconds / 2))))
            gpuprof.view("launches", must_hold="line_")

    for event, name in EVENTS.items():
        usual = [tally[event] / tally["units"] for tally in alone]
        slowed = [tally[event] / tally["units"] for tally in beside]
        yield Row(
            f"Time added to {name} of a process that is not a target",
            spread((one - other for one, other in zip(slowed, usual)), " ns", 0, scale=1e9),
            spread(ratios(slowed, usual), "× its usual time"),
            "stated",
        )
    yield Row(
        "Time added to a launch of a process that is not a target, but has the same libcuda",
        spread(launches, " µs", scale=1e6),
        target="stated",
    )
