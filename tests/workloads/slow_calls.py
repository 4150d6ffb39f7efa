"""Makes slow calls, with or without the GPU's doing. The argument names a function here."""

import os
import sys
import time
from ctypes import create_string_buffer

from harness import cpu_time, say, wait_for_test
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


def launch_at_depth(depth: int, microseconds: int) -> None:
    """Calling through `map` deepens the native stack, as a framework's operators do."""
    if depth == 0:
        launch(work, microseconds)
    else:
        next(map(launch_at_depth, [depth - 1], [microseconds]))


def cpu_time_of_launch(count: int, microseconds: int) -> float:
    before = cpu_time()
    for index in range(count):
        launch_at_depth(index % 5, microseconds)
    return (cpu_time() - before) / count


def full() -> None:
    """Keeps the queue full, and reports the CPU time that it spent spinning for room."""
    count = 30_000
    with_room = cpu_time_of_launch(500, 1)
    say("spun", count * (cpu_time_of_launch(count, 120) - with_room))


wait_for_test()
globals()[sys.argv[1]]()
