"""Times system calls, ioctls and context switches, in a process that nobody profiles."""

from __future__ import annotations

import os
import statistics
import time
from typing import Callable

import native
from serving import serve


def seconds_each(repeat: Callable[[int], object], count: int) -> float:
    """By the median, which suits a cost that every call pays."""
    times = []
    for _ in range(9):
        start = time.perf_counter()
        repeat(count)
        times.append(time.perf_counter() - start)
    return statistics.median(times) / count


def block() -> dict[str, float]:
    return {
        "units": 1,
        "system call": seconds_each(native.library.system_calls, 1000),
        "ioctl": seconds_each(native.library.requests, 1000),
        "context switch": seconds_each(native.library.round_trips, 100) / 2,
    }


native.device_file.value = os.open(os.devnull, os.O_RDONLY)
native.library.start_echo()
serve(block)
