"""The groups of checks, in order. The slowest is last, so that the deadline costs the least."""

from __future__ import annotations

from functools import partial
from typing import Callable

from ..machine import Machine
from ..outcomes import Checks
from . import driver, host, late, memory, slowdown, spin, training

GROUPS: dict[str, Callable[[Machine], Checks]] = {
    "host": host.checks,
    "spin": spin.checks,
    "driver": driver.checks,
    "eager": partial(training.checks, "eager"),
    "memory": memory.checks,
    "late": late.checks,
    "graph": partial(training.checks, "graph"),
    "thread": partial(training.checks, "thread"),
    "slowdown": slowdown.checks,
    "compiled": partial(training.checks, "compiled"),
}
