"""Loads `native.c`, and points it at a driver."""

from __future__ import annotations

import ctypes
import os
from ctypes import byref, c_int, c_int64, c_void_p

# It keeps the GIL, as Python code would.
library = ctypes.PyDLL(os.environ["BENCH_NATIVE"])
work_per_event = c_int64.in_dll(library, "work_per_event")
device_file = c_int.in_dll(library, "device_file")
kernel = c_void_p.in_dll(library, "kernel")


def _load_driver(path: str) -> ctypes.CDLL:
    driver = ctypes.CDLL(path)
    address = ctypes.cast(driver.cuLaunchKernel, c_void_p).value
    c_void_p.in_dll(library, "launch_kernel").value = address
    return driver


def use_real_driver() -> None:
    """Launches will fail at once, since cuInit is never called: it would make device files."""
    _load_driver(os.environ["BENCH_REAL_DRIVER"])


class SimulatedGpu:
    def __init__(self) -> None:
        # By its path, so that no search can end at a real driver.
        self.driver = _load_driver(os.path.join(os.environ["LD_LIBRARY_PATH"], "libcuda.so.1"))
        context, self.module = c_void_p(), c_void_p()
        check(self.driver.cuInit(0))
        check(self.driver.cuDevicePrimaryCtxRetain(byref(context), 0))
        check(self.driver.cuCtxSetCurrent(context))
        check(self.driver.cuModuleLoadData(byref(self.module), b""))

    def find_kernel(self, name: str) -> int | None:
        handle = c_void_p()
        check(self.driver.cuModuleGetFunction(byref(handle), self.module, name.encode()))
        return handle.value


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"CUDA error {status}")
