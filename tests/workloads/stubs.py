"""Looks up all its kernels before the attach, and launches them through a library's stubs."""

import ctypes
import sys

from harness import wait_for_test
from simple_cuda import start

start()
model = ctypes.CDLL(sys.argv[1])
model.register_kernels()
model.forward()
wait_for_test()
for _ in range(100):
    model.forward()  # launches
