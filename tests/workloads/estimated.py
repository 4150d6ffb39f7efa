"""Loops whose GPU time the count of launches says nothing of: `estimated.py STEP`."""

from __future__ import annotations

import sys
import threading
import time
from ctypes import c_void_p

from harness import wait_for_test
from simple_cuda import MIB, cu, kernel, made_by, size, start
from timed_cuda import lasting, launch

context = start()
work = kernel(b"work")
side = made_by(cu.StreamCreate, 1)
event = made_by(cu.EventCreate, 0)
on_device = made_by(cu.MemAlloc_v2, size(256 * MIB))
pinned = made_by(cu.MemHostAlloc, size(256 * MIB), 0)


def heavy(microseconds: int = 19_000, stream: c_void_p | None = None) -> None:
    launch(work, microseconds, stream)


def light(count: int = 100, microseconds: int = 10) -> None:
    for _ in range(count):
        launch(work, microseconds)


def paced(seconds: float) -> None:
    """Leaves the GPU idle for half the time, and never waits for it."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        launch(work, 1_000)
        time.sleep(0.002)


def mixed() -> None:
    heavy()
    light()
    cu.CtxSynchronize()


def rare() -> None:
    """So many launches that the default budget thins them."""
    light(300, 2)
    heavy()
    light(300, 2)
    cu.CtxSynchronize()


def short_phases() -> None:
    heavy(12_000)
    cu.StreamSynchronize(None)
    light(20, 200)
    cu.StreamSynchronize(None)


def one_wait_for_all() -> None:
    for stage in [lambda: heavy(18_000), lambda: light(20, 150)]:
        stage()
        cu.StreamSynchronize(None)


def occasional_wait() -> None:
    """Whichever wait comes first after `heavy` is the long one."""
    for index in range(3):
        heavy(9_000)
        if index == 0:
            light(1)
            cu.StreamSynchronize(None)
        cu.StreamSynchronize(None)


def no_long_wait() -> None:
    paced(0.2)
    cu.CtxSynchronize()
    light(5)
    cu.CtxSynchronize()


def long_phases() -> None:
    paced(1.5)  # first half
    paced(1.5)  # second half


def other_stream() -> None:
    heavy(stream=side)
    light(1, 2_000)
    cu.StreamSynchronize(None)
    light(1)
    cu.CtxSynchronize()


def early_event() -> None:
    light(1, 2_000)
    cu.EventRecord(event, None)
    heavy()
    cu.EventSynchronize(event)
    light(1)
    cu.CtxSynchronize()


def other_thread() -> None:
    thread = threading.Thread(target=lambda: (cu.CtxSetCurrent(context), heavy()))
    thread.start()
    thread.join()
    light()
    cu.CtxSynchronize()


def large_copy() -> None:
    lasting(19_000)
    cu.MemcpyHtoDAsync_v2(on_device, pinned, size(256 * MIB), None)
    light()
    cu.CtxSynchronize()


def small_copy() -> None:
    heavy()
    cu.MemcpyDtoHAsync_v2(pinned, on_device, size(4), None)
    cu.StreamSynchronize(None)


def backlog() -> None:
    light(1)
    time.sleep(0.01)


step = globals()[sys.argv[1]]
if step is backlog:
    heavy(2_500_000)
    time.sleep(0.4)
wait_for_test()
if step is not backlog:
    # Until a reading has shown the GPU idle, its load may be from before the attach.
    time.sleep(0.2)
# The first phase may hold work from before the attach, so it must be a small part of the run.
end = time.monotonic() + (3 if step is no_long_wait else 1.5)
while time.monotonic() < end:
    step()
