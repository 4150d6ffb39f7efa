"""`crowd.py PROCESSES THREADS`: threads that wake, launch and sleep, at one rate for them all."""

from __future__ import annotations

import mmap
import os
import sys
import threading
import time

import native
from serving import serve

PROCESSES, THREADS = int(sys.argv[1]), int(sys.argv[2])
WAKINGS_A_SECOND, LAUNCHES_A_WAKING = 2000, 5
EVERYONE = PROCESSES * THREADS

# Shared by all processes: the time until which to launch, and each thread's launches.
until = memoryview(mmap.mmap(-1, 8)).cast("q")
launches = memoryview(mmap.mmap(-1, 8 * EVERYONE)).cast("q")


def hot_spot(number: int) -> None:
    for _ in range(LAUNCHES_A_WAKING):
        native.library.launch()
    launches[number] += LAUNCHES_A_WAKING


def take_turns(number: int) -> None:
    period, turn = EVERYONE / WAKINGS_A_SECOND, number / WAKINGS_A_SECOND
    while True:
        time.sleep((turn - time.monotonic()) % period)
        if time.monotonic_ns() < until[0]:
            hot_spot(number)


def start_process(first: int) -> None:
    ready, tell = os.pipe()
    if os.fork() == 0:
        for number in range(first, first + THREADS):
            threading.Thread(target=take_turns, args=[number], daemon=True).start()
        os.close(keeps_alive)
        os.write(tell, b".")
        os.read(lifeline, 1)
        os._exit(0)
    os.read(ready, 1)
    os.close(ready)
    os.close(tell)


def block() -> dict[str, float]:
    before = sum(launches)
    until[0] = time.monotonic_ns() + 500_000_000
    # A little longer, so that the last to start have counted their launches.
    time.sleep(0.53)
    return {"events": sum(launches) - before}


native.use_real_driver()
native.work_per_event.value = 10_000
lifeline, keeps_alive = os.pipe()
for first in range(0, EVERYONE, THREADS):
    start_process(first)
serve(block)
