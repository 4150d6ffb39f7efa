"""Changes its GPU memory after the attach, in the way given."""

import multiprocessing
import sys
import time

from harness import wait_for_test
from simple_cuda import MIB, cu, made_by, size, start


def allocate(mebibytes):
    return made_by(cu.MemAlloc_v2, size(mebibytes * MIB))  # allocates


def work():
    start()
    allocate(900)


way = sys.argv[1]
if way != "workers":
    start()
    early = allocate(800 if way == "replace" else 1)
wait_for_test()
time.sleep(0.5)
if way == "churn":
    allocate(100)
    for _ in range(150):
        cu.MemFree_v2(allocate(500))
        time.sleep(0.01)
elif way == "pool":
    cu.MemFreeAsync(made_by(cu.MemAllocAsync, 640 * MIB, None), None)
elif way == "replace":
    cu.MemFree_v2(early)
    allocate(700)
elif way == "reset":
    allocate(600)
    cu.DevicePrimaryCtxReset_v2(0)
    start()
    allocate(600)
    made_by(cu.raw.cuDevicePrimaryCtxRetain, 7)
else:
    for _ in range(3):
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
time.sleep(1.2)
