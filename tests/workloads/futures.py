"""Sleeps on futures as JAX does: futures.py LIBRARY [stuck]. LIBRARY is built from futures.c."""

import ctypes
import sys
import threading

from harness import say, wait_for_test
from simple_cuda import cu, kernel, start
from timed_cuda import launch

futures = ctypes.CDLL(sys.argv[1])
start()
work = kernel(b"work")


def fulfil_on_gpu_after(seconds: float) -> None:
    launch(work, seconds * 1e6)
    cu.LaunchHostFunc(None, futures.fulfil, None)


def fulfil_on_host_after(seconds: float) -> None:
    threading.Timer(seconds, futures.fulfil, [None]).start()


if sys.argv[2:] == ["stuck"]:
    fulfil_on_gpu_after(60)
    say("ready")
    futures.await_array()  # stuck

wait_for_test()
fulfil_on_host_after(0.2)
futures.await_array()  # on the CPU backend
for _ in range(10):
    fulfil_on_gpu_after(0.05)
    futures.await_array()  # on the GPU
fulfil_on_host_after(0.2)
futures.await_compiler()  # compiles
