"""How long gpuprof takes to start and to stop, on a job that has NVIDIA's libcuda."""

from __future__ import annotations

import re
import time
from typing import Iterator

from ..gpuprof import Gpuprof
from ..job import Job
from ..setting import Setting
from ..table import Row, at_most, spread


def seconds_to_first(gpuprof: Gpuprof, view: str) -> float:
    stacks = "".join(gpuprof.view(view, must_hold="at_").weights)
    return min(map(int, re.findall(r";at_(\d+)_ms ", stacks))) / 1000 - gpuprof.started


def measure(setting: Setting) -> Iterator[Row]:
    to_sample, to_launch, to_exit = [], [], []
    with Job(setting, ["clock.py"]) as job:
        for _ in setting.rounds(5):
            job.start()
            with Gpuprof(setting, job) as gpuprof:
                time.sleep(0.5)
            job.stop()
            to_sample.append(seconds_to_first(gpuprof, "cpu"))
            to_launch.append(seconds_to_first(gpuprof, "launches"))
            to_exit.append(gpuprof.seconds_to_stop)

    for name, rounds, limit in [
        ("From the command to the first sample", to_sample, 0.5),
        ("… to the first launch seen", to_launch, 0.5),
        ("From Ctrl-C to the exit, with every CUDA probe attached", to_exit, 1),
    ]:
        yield Row(name, spread(rounds, " s"), "", f"under {limit} s", at_most(rounds, limit))
