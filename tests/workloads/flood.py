"""Makes more calls than the ring buffer holds, then a few more."""

import ctypes

from harness import wait_for_test

launch = ctypes.CDLL("libcuda.so.1").cuLaunchKernel
wait_for_test()
for _ in range(400_000):
    launch()  # flood
wait_for_test()  # asleep
for _ in range(10):
    launch()  # afterwards
