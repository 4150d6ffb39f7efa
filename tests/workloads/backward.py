"""Trains with a backward pass on a native thread, which has the name given, if any."""

import ctypes
import sys
import threading
import time

from harness import wait_for_test
from simple_cuda import cu, kernel, shape, start

context, add = start(), kernel(b"add")
engine = ctypes.CDLL("./libengine.so")
engine.start_engine(context, add, sys.argv[1].encode() or None)


@ctypes.CFUNCTYPE(None)
def hook():
    cu.LaunchKernel(add, *shape())  # hooked


def backward(launches, hook=None):
    engine.run(launches, hook)


def prefetch():
    cu.CtxSetCurrent(context)
    for _ in range(200):
        cu.LaunchKernel(add, *shape())
        time.sleep(0.001)


wait_for_test()
prefetcher = threading.Thread(target=prefetch)
prefetcher.start()
for _ in range(40):
    cu.LaunchKernel(add, *shape())
    backward(30)  # first loss
    backward(10, hook)  # second loss
    cu.CtxSynchronize()
prefetcher.join()
engine.run(7, None)
