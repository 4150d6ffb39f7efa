"""Keeps one device busy: load.py DEVICE SECONDS MICROSECONDS_A_KERNEL [idle-first]."""

import sys
import time

from harness import wait_for_test
from tiny_cuda import Gpu

device, seconds, length = int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
gpu = Gpu(device)
gpu.allocate(100 << 20)
wait_for_test()
if "idle-first" in sys.argv:
    # Until a reading has shown the GPU idle, its load may be from before the attach.
    time.sleep(0.2)
for _ in range(int(seconds * 1e6 / length)):
    gpu.launch(length)  # launches
gpu.synchronize()  # waits
