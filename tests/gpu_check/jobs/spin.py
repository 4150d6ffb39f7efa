"""A job of bare driver calls, whose kernels last as long as they are told."""

from __future__ import annotations

import os
import sys
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

from guard import exit_if_no_device
from harness import report
from tiny_cuda import Gpu, check

# The line with the fewer launches has the more time, so sharing time out by launches cannot pass.
LONG_LAUNCHES, LONG_MICROSECONDS = 20, 50_000
SHORT_LAUNCHES, SHORT_MICROSECONDS = 500, 1000
# Each of these has a long kernel and short ones, with no wait between to tell them apart.
ROUNDS, SHORT_LAUNCHES_A_ROUND = 15, 10
BYTES = 64 << 20


def offer_libcupti() -> None:
    """This job loads no package, so nothing shows gpuprof a folder such as dist-packages."""
    for folder in sys.path:
        for library in sorted(Path(folder).glob("nvidia/*/lib/libcupti.so.*"), reverse=True):
            os.environ.setdefault("GPUPROF_LIBCUPTI", str(library))


def make_context() -> Gpu:
    gpu = Gpu()
    # The first launch loads the kernel's code.
    gpu.launch(1)
    gpu.synchronize()
    return gpu


def pin_host_memory(gpu: Gpu) -> None:
    check(gpu.driver.cuMemHostAlloc(byref(c_void_p()), c_size_t(BYTES), 0))


def allocate_on_gpu(gpu: Gpu) -> None:
    gpu.allocate(BYTES)


def few_long_kernels(gpu: Gpu) -> None:
    for _ in range(LONG_LAUNCHES):
        gpu.launch(LONG_MICROSECONDS)
        gpu.synchronize()


def many_short_kernels(gpu: Gpu) -> None:
    for _ in range(SHORT_LAUNCHES):
        gpu.launch(SHORT_MICROSECONDS)
    gpu.synchronize()


def one_long_kernel(gpu: Gpu) -> None:
    gpu.launch(LONG_MICROSECONDS)


def some_short_kernels(gpu: Gpu) -> None:
    for _ in range(SHORT_LAUNCHES_A_ROUND):
        gpu.launch(SHORT_MICROSECONDS)


def mixed_kernels(gpu: Gpu) -> None:
    for _ in range(ROUNDS):
        one_long_kernel(gpu)
        some_short_kernels(gpu)
        gpu.synchronize()


def main() -> None:
    exit_if_no_device()
    offer_libcupti()
    gpu = make_context()
    pin_host_memory(gpu)
    allocate_on_gpu(gpu)
    few_long_kernels(gpu)
    many_short_kernels(gpu)
    mixed_kernels(gpu)
    kernels = {
        "few_long_kernels": (LONG_LAUNCHES, LONG_MICROSECONDS),
        "many_short_kernels": (SHORT_LAUNCHES, SHORT_MICROSECONDS),
        "one_long_kernel": (ROUNDS, LONG_MICROSECONDS),
        "some_short_kernels": (ROUNDS * SHORT_LAUNCHES_A_ROUND, SHORT_MICROSECONDS),
    }
    report(
        kernels_under={name: count for name, (count, _) in kernels.items()},
        microseconds_under={name: count * each for name, (count, each) in kernels.items()},
    )


if __name__ == "__main__":
    main()
