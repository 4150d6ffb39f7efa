"""Keeps one device busy: load.py DEVICE SECONDS MICROSECONDS_A_KERNEL."""

import sys

from harness import wait_for_test
from tiny_cuda import Gpu

device, seconds, length = int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
gpu = Gpu(device)
gpu.allocate(100 << 20)
wait_for_test()
for _ in range(int(seconds * 1e6 / length)):
    gpu.launch(length)  # launches
gpu.synchronize()  # waits
