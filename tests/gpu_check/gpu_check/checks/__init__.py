"""The groups of checks, in order. What may take long or end its process comes late."""

from __future__ import annotations

from functools import partial
from typing import Callable

from ..machine import Machine
from ..outcomes import Checks
from ..sessions import Sessions
from . import (
    busy,
    copies,
    driver,
    hand_over,
    host,
    late,
    memory,
    out_of_memory,
    slowdown,
    spin,
    training,
)

GROUPS: dict[str, Callable[[Machine, Sessions], Checks]] = {
    "host": host.checks,
    "spin": spin.checks,
    "driver": driver.checks,
    "eager": partial(training.checks, "eager"),
    "memory": memory.checks,
    "late": late.checks,
    "graph": partial(training.checks, "graph"),
    "thread": partial(training.checks, "thread"),
    "matmul": busy.pytorch_checks,
    "pageable": copies.pageable_checks,
    "feeding": copies.feeding_checks,
    "slowdown": slowdown.checks,
    "compiled": partial(training.checks, "compiled"),
    "out-of-memory": out_of_memory.checks,
    "hand-over": hand_over.checks,
    "jax": partial(busy.other_checks, "jax"),
    "cupy": partial(busy.other_checks, "cupy"),
}
