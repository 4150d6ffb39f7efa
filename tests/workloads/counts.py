"""Launches and allocates from many lines, threads and processes, with the GIL held and released."""

import ctypes
import multiprocessing
import sys
import threading

from harness import wait_for_test
from tiny_cuda import ONE_THREAD, Gpu

TIMES = int(sys.argv[1]) if sys.argv[1:] else 100


def variants(gpu, driver, times):
    kernel, config = ctypes.c_void_p(), (ctypes.c_uint * 14)(*ONE_THREAD)
    driver.cuModuleGetFunction(ctypes.byref(kernel), gpu.module, b"short")
    for _ in range(times):
        driver.cuLaunchKernel(kernel, *ONE_THREAD, None, None, None)
    for _ in range(times + 1):
        driver.cuLaunchKernel_ptsz(kernel, *ONE_THREAD, None, None, None)
        driver.cuLaunchKernelEx(config, kernel, None, None)
    for _ in range(times + 2):
        driver.cuLaunchCooperativeKernel(kernel, *ONE_THREAD, None, None)
    for _ in range(3):
        address = gpu.allocate(1 << 20)
        driver.cuMemFree_v2(address)


def with_gil_released(gpu):
    gpu.make_current()
    variants(gpu, gpu.driver, 7 * TIMES)


def with_gil_held(gpu):
    gpu.make_current()
    variants(gpu, ctypes.PyDLL("libcuda.so.1"), 3 * TIMES)


def worker():
    with_gil_released(Gpu(device=1))


if __name__ == "__main__":
    ctypes.CDLL("libcuda.so.1")
    wait_for_test()
    process = multiprocessing.get_context("fork").Process(target=worker)
    process.start()
    gpu = Gpu()
    threads = [threading.Thread(target=f, args=(gpu,)) for f in (with_gil_released, with_gil_held)]
    for thread in threads:
        thread.start()
    with_gil_held(gpu)
    for task in [*threads, process]:
        task.join()
    # Not a device file, though it starts like one. Opening it makes an ioctl.
    open("nvidia_notes.txt", "w").close()
