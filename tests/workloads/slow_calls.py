"""Makes calls that are slow, with or without the GPU's doing. The argument names a function here."""

import os
import sys
import time
from ctypes import create_string_buffer

from harness import say, wait_for_test
from simple_cuda import MIB, cu, kernel, made_by, size, start
from timed_cuda import launch

start()
work = kernel(b"work")
launch(work, 1)


def launch_slowly(count: int, microseconds: int) -> None:
    """Each launch takes the CPU a millisecond, so that the queue is empty at the next."""
    os.environ["SIMULATED_LAUNCH_MICROSECONDS"] = "1000"
    for _ in range(count):
        launch(work, microseconds)


def drained() -> None:
    for _ in range(5):
        cu.StreamSynchronize(None)
        launch_slowly(100, 500)


def idle() -> None:
    time.sleep(1.5)
    launch_slowly(200, 1)


def steady() -> None:
    launch_slowly(1200, 500)


def blocking() -> None:
    for _ in range(100):
        launch(work, 3000)


def uploads() -> None:
    device = made_by(cu.MemAlloc_v2, size(32 * MIB))
    batch = create_string_buffer(32 * MIB)
    for _ in range(10):
        cu.CtxSynchronize()
        cu.MemcpyHtoDAsync_v2(device, batch, size(32 * MIB), None)  # staged
        cu.CtxSynchronize()
        launch(work, 50_000)
        cu.MemcpyHtoD_v2(device, batch, size(MIB))  # behind a kernel


def full() -> None:
    """Keeps the queue full, so that the GPU sets the pace, and reports the time that this cost."""
    before = time.perf_counter()
    for _ in range(500):
        launch(work, 1)
    unhindered = (time.perf_counter() - before) / 500
    count = 30_000
    before = time.perf_counter()
    for _ in range(count):
        launch(work, 100)
    say("waited", time.perf_counter() - before - count * unhindered)


wait_for_test()
globals()[sys.argv[1]]()
