"""Workers wait until they are killed, and then have to wait for a CPU to die on.

It prints the PIDs of the two that are killed in a wait for a lock. A third leaves its wait alive.
"""

import contextlib
import multiprocessing
import os
import threading
import time

import harness  # noqa: F401 (it puts tiny_cuda on the path)
from tiny_cuda import Gpu

CROWDED = [min(os.sched_getaffinity(0))]
fork = multiprocessing.get_context("fork")
all_started = fork.Barrier(5)


def start_gpu():
    gpu = Gpu()
    gpu.launch(1000)
    gpu.synchronize()
    all_started.wait()
    return gpu


def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def crowd_out():
    os.sched_setaffinity(0, CROWDED)
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def help_out():
    crowd_out()
    threading.Event().wait()


def wait_for_lock(late_thread):
    start_gpu()
    if late_thread == "main":
        crowd_out()
    else:
        threading.Thread(target=help_out).start()
    threading.Event().wait()  # stuck


def wait_for_gpu():
    gpu = start_gpu()
    gpu.launch(60_000_000)
    gpu.synchronize()


def leave():
    start_gpu()
    threading.Event().wait(2.5)
    spin(0.05)


late = [fork.Process(target=wait_for_lock, args=(thread,)) for thread in ("main", "helper")]
on_gpu, leaver = fork.Process(target=wait_for_gpu), fork.Process(target=leave)
for process in (*late, on_gpu, leaver):
    process.start()
all_started.wait()
on_gpu.join(4)
print(*(process.pid for process in late))

on_gpu.kill()
on_gpu.join()
os.sched_setaffinity(0, CROWDED)
# Some containers allow no real-time thread. The idle policy then delays the others a little.
with contextlib.suppress(PermissionError):
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
for process in late:
    process.kill()
spin(0.1)
os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
