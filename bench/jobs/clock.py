"""Launches and computes in functions named after the time, such as `at_1250_ms`.

So a profile shows when its first sample was taken, with no trust in the profiler's clock.
"""

from __future__ import annotations

import time

import native
from serving import renamed, serve

# A profiler reads a function's name some time after the sample.
kept_alive = []


def tick() -> None:
    native.library.launch()
    native.library.work(5_000_000)


def block() -> dict[str, float]:
    kept_alive.append(renamed(tick, f"at_{time.monotonic() * 1000:.0f}_ms"))
    kept_alive[-1]()
    return {"events": 1}


native.use_real_driver()
serve(block)
