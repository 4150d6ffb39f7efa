"""`events.py launches|ioctls|switches RATE`: a fixed amount of work between events, 40 frames deep.

The amount is set at the start, so that the job makes RATE events a second when left alone. It does
not catch up on time that it loses.
"""

from __future__ import annotations

import os
import resource
import statistics
import sys
import time
from typing import Callable

import lines
import native
from serving import serve_at_depth

KIND, RATE = sys.argv[1], int(sys.argv[2])
TURNS_A_SECOND = RATE // 2 if KIND == "switches" else RATE
TURNS = TURNS_A_SECOND // 200
SCHEDULE, TRUTH = lines.schedule(TURNS), lines.truth(TURNS)


def prepare() -> Callable[[], object]:
    if KIND == "launches":
        native.kernel.value = native.SimulatedGpu().find_kernel("step")
        # Launches are slower until each page of the simulator's ring of kernels has been touched.
        for _ in range(1 << 18):
            native.check(native.library.launch())
        return native.library.launch
    if KIND == "ioctls":
        native.device_file.value = os.open("nvidiactl", os.O_CREAT | os.O_RDWR)
        return native.library.request
    native.library.start_echo()
    return native.library.round_trip


def switches() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_nvcsw + usage.ru_nivcsw


def block() -> dict[str, float]:
    switched, start = switches(), time.monotonic()
    for line in SCHEDULE:
        line(event)
    seconds = time.monotonic() - start
    events = switches() - switched if KIND == "switches" else TURNS
    return {"seconds": seconds, "units": TURNS, "events": events, **TRUTH}


def calibrate() -> None:
    for _ in range(4):
        turn = statistics.median(block()["seconds"] for _ in range(15)) / TURNS
        missing = round((1 / TURNS_A_SECOND - turn) * 1e9)
        native.work_per_event.value = max(0, native.work_per_event.value + missing)


event = prepare()
calibrate()
serve_at_depth(40, block)
