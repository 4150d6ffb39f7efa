"""Switches so often between its backward passes that a budget skips most of the switches."""

import ctypes
import time

from harness import wait_for_test
from simple_cuda import cu, kernel, start

engine = ctypes.CDLL("./libengine.so")
engine.start_engine(start(), kernel(b"add"), b"pt_autograd_0")


def backward() -> None:
    engine.run(2, None)


wait_for_test()
cu.CtxSynchronize()
for _ in range(200):
    for _ in range(50):
        time.sleep(1e-6)
    backward()  # loss
