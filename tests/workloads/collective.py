"""Two ranks, one on each device, meet in a collective. Rank 1 is a second and a half late."""

import ctypes
import os
import time

from harness import wait_for_test
from tiny_cuda import ONE_THREAD, Gpu

wait_for_test()
rank = int(os.fork() == 0)
gpu = Gpu(rank)
kernel = ctypes.c_void_p()
gpu.driver.cuModuleGetFunction(ctypes.byref(kernel), gpu.module, b"all_reduce")
microseconds, ranks = ctypes.c_uint(1000), ctypes.c_uint(2)
parameters = (ctypes.c_void_p * 2)(ctypes.addressof(microseconds), ctypes.addressof(ranks))

time.sleep(1.5 * rank)
gpu.driver.cuLaunchKernel(kernel, *ONE_THREAD, None, parameters, None)
gpu.synchronize()
time.sleep(0.4)
