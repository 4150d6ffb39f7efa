"""Keeps making new code objects, threads and worker processes, which all use the GPU."""

from __future__ import annotations

import itertools
import multiprocessing
import threading
import time
from ctypes import byref, c_size_t, c_void_p
from typing import Any

import native
from serving import serve

FUNCTIONS_A_BLOCK = 20
NUMBERS = itertools.count()
gpu = native.SimulatedGpu()
kernel = c_void_p(gpu.find_kernel("churn"))


def launch() -> None:
    native.check(gpu.driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None))


def run_new_function() -> None:
    name = f"generated_{next(NUMBERS)}"
    scope: dict[str, Any] = {"launch": launch}
    exec(compile(f"def {name}():\n    launch()", f"<{name}>", "exec"), scope)
    scope[name]()


def work() -> None:
    address = c_void_p()
    gpu.driver.cuMemAlloc_v2(byref(address), c_size_t(1 << 20))
    gpu.driver.cuMemFree_v2(address)
    run_new_function()
    time.sleep(0.05)


def block() -> dict[str, float]:
    worker = multiprocessing.get_context("fork").Process(target=work)
    thread = threading.Thread(target=time.sleep, args=(0.05,))
    worker.start()
    thread.start()
    for _ in range(FUNCTIONS_A_BLOCK):
        run_new_function()
    gpu.driver.cuCtxSynchronize()
    thread.join()
    worker.join()
    time.sleep(0.04)
    return {"workers": 1, "functions": FUNCTIONS_A_BLOCK}


serve(block)
