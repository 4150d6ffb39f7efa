"""Launches 700 kernels, then loops until stdin ends: a third on the GPU, the rest in a library."""

import ctypes
import multiprocessing
import select
import sys
import threading
import time

from harness import say, wait_for_test
from tiny_cuda import ONE_THREAD, Gpu


def doze():
    time.sleep(1000)  # dozes


def work(gpu):
    launch, length = gpu.driver.cuLaunchKernel, ctypes.c_uint(1)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(length))
    for _ in range(700):
        launch(gpu.kernel, *ONE_THREAD, None, parameters, None)  # early
    spent = [0.0, 0.0]
    while not select.select([sys.stdin], [], [], 0)[0]:
        gpu.launch(20_000)
        start = time.monotonic()
        gpu.driver.cuCtxSynchronize()  # syncs
        middle = time.monotonic()
        threading.Event().wait(0.04)  # idles
        spent = [spent[0] + middle - start, spent[1] + time.monotonic() - middle]
    say("spent", *spent)


multiprocessing.get_context("fork").Process(target=doze, daemon=True).start()
threading.Thread(target=doze, name="加载\x1b[2J\x1b]2;taken\x07器", daemon=True).start()
gpu = Gpu()
gpu.allocate(100 << 20)
wait_for_test()
work(gpu)
