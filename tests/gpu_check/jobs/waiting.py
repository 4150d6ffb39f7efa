"""Sees how many launches the driver queues before one blocks, and whether a wait spins."""

from __future__ import annotations

import time

from guard import exit_if_no_device
from harness import report
from tiny_cuda import Gpu

BLOCKER_MICROSECONDS = 500_000
MOST_LAUNCHES = 10_000


def launches_until_one_blocks(gpu: Gpu) -> int | None:
    gpu.launch(BLOCKER_MICROSECONDS)
    for queued in range(1, MOST_LAUNCHES):
        start = time.monotonic()
        gpu.launch(1)
        if time.monotonic() - start > BLOCKER_MICROSECONDS / 1e6 / 4:
            return queued
    return None


def cpu_share_of_a_wait(gpu: Gpu) -> float:
    gpu.launch(BLOCKER_MICROSECONDS // 2)
    start, cpu_start = time.monotonic(), time.thread_time()
    gpu.synchronize()
    return (time.thread_time() - cpu_start) / (time.monotonic() - start)


def main() -> None:
    exit_if_no_device()
    gpu = Gpu()
    gpu.launch(1)
    report(cpu_share=cpu_share_of_a_wait(gpu))
    report(queued=launches_until_one_blocks(gpu), tried=MOST_LAUNCHES)
    gpu.synchronize()


if __name__ == "__main__":
    main()
