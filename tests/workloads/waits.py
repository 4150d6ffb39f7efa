"""Launches at once, waits for the GPU in the way given, then leaves it idle."""

import ctypes
import sys
import time

from harness import burn, wait_for_test
from tiny_cuda import BLOCKING_SYNC, Gpu

call, manner = sys.argv[1:]
gpu = Gpu(flags=BLOCKING_SYNC if manner == "sleep" else 0)
memory, pageable, size = gpu.allocate(64), ctypes.create_string_buffer(64), ctypes.c_size_t(64)
event = ctypes.c_void_p()
gpu.driver.cuEventCreate(ctypes.byref(event), 0)
arguments = {
    "cuMemcpyDtoH_v2": (pageable, memory, size),
    "cuMemcpyDtoHAsync_v2": (pageable, memory, size, None),
    "cuStreamSynchronize": (None,),
    "cuEventSynchronize": (event,),
    "cuMemFree_v2": (memory,),
}[call]

wait_for_test()
for _ in range(75):
    gpu.launch(15_000)
for _ in range(25):
    gpu.launch(15_000)
gpu.driver.cuEventRecord(event, None)
getattr(gpu.driver, call)(*arguments)  # waits
burn(1)  # starves
time.sleep(0.1)
