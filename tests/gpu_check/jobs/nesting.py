"""Finds which exported functions call others, by counting its own entries into each.

gpuprof counts such a pair as one call, so it cannot show this. The counters are uprobes of this
thread's own, which end with it.
"""

from __future__ import annotations

import ctypes
import os
import re
import struct
from ctypes import byref, c_long, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any

from guard import exit_if_no_device
from harness import report
from look_ups import exported_names
from tiny_cuda import ONE_THREAD, Gpu, check

PERF_EVENT_OPEN = 298
COUNTED = re.compile(
    r"cu(Launch(Cooperative)?Kernel(Ex)?|GraphLaunch|(Ctx|Stream|Event)Synchronize"
    r"|(Stream|Event)Query|Memcpy(HtoD|DtoH|DtoD)?(Async)?|MemsetD8(Async)?"
    r"|MemAlloc(Host)?|MemHostAlloc|MemFree)(_v2)?"
)


def file_and_offset(address: int) -> tuple[str, int]:
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, _, offset, *_, path = line.split(maxsplit=5)
        start, end = (int(edge, 16) for edge in span.split("-"))
        if start <= address < end:
            return path, address - start + int(offset, 16)
    raise LookupError(f"{address:#x} is not mapped")


def open_counter(function: Any) -> int:
    file, offset = file_and_offset(ctypes.cast(function, c_void_p).value or 0)
    path = ctypes.create_string_buffer(os.fsencode(file))
    kind = int(Path("/sys/bus/event_source/devices/uprobe/type").read_text())
    # A perf_event_attr: its type and size, and then config1 and config2.
    attributes = struct.pack("II48xQQ", kind, 72, ctypes.addressof(path), offset)
    this_thread, any_cpu, no_group, no_flags = map(c_long, (0, -1, -1, 0))
    counter: int = ctypes.CDLL(None, use_errno=True).syscall(
        c_long(PERF_EVENT_OPEN), attributes, this_thread, any_cpu, no_group, no_flags
    )
    if counter < 0:
        raise OSError(ctypes.get_errno(), f"no uprobe on {file}: {os.strerror(ctypes.get_errno())}")
    return counter


class CountingDriver:
    def __init__(self, driver: ctypes.CDLL) -> None:
        self.driver = driver
        names = filter(COUNTED.fullmatch, exported_names(driver))
        self.counters = {name: open_counter(driver[name]) for name in names}
        self.entered: dict[str, list[str]] = {}

    def counts(self) -> dict[str, int]:
        return {name: struct.unpack("Q", os.read(fd, 8))[0] for name, fd in self.counters.items()}

    def call(self, name: str, *arguments: object) -> None:
        if name in self.counters:
            before = self.counts()
            check(self.driver[name](*arguments))
            self.entered[name] = [it for it, count in self.counts().items() if count > before[it]]


def made_by(function: Any, *arguments: object) -> c_void_p:
    handle = c_void_p()
    check(function(byref(handle), *arguments))
    return handle


def main() -> None:
    exit_if_no_device()
    gpu = Gpu()
    cuda, size, length = gpu.driver, c_size_t(4096), c_uint(1)
    parameters = (c_void_p * 1)(ctypes.addressof(length))
    stream, event = made_by(cuda.cuStreamCreate, 0), made_by(cuda.cuEventCreate, 0)
    # A CUlaunchConfig for the default stream, with no attributes.
    config = (c_uint * 14)(*ONE_THREAD)

    graph = c_void_p()
    check(cuda.cuStreamBeginCapture_v2(stream, 0))
    check(cuda.cuLaunchKernel(gpu.kernel, *ONE_THREAD, stream, parameters, None))
    check(cuda.cuStreamEndCapture(stream, byref(graph)))
    replayable = made_by(cuda.cuGraphInstantiateWithFlags, graph, ctypes.c_uint64(0))

    driver = CountingDriver(cuda)
    first, second, pinned = c_void_p(), gpu.allocate(size.value), c_void_p()
    pageable = ctypes.create_string_buffer(size.value)
    driver.call("cuMemAlloc_v2", byref(first), size)
    driver.call("cuMemAllocHost_v2", byref(c_void_p()), size)
    driver.call("cuMemHostAlloc", byref(pinned), size, 0)
    driver.call("cuLaunchKernel", gpu.kernel, *ONE_THREAD, stream, parameters, None)
    driver.call("cuLaunchKernelEx", config, gpu.kernel, parameters, None)
    driver.call("cuLaunchCooperativeKernel", gpu.kernel, *ONE_THREAD, stream, parameters)
    driver.call("cuGraphLaunch", replayable, stream)
    driver.call("cuMemcpy", first, pageable, size)
    driver.call("cuMemcpyAsync", first, pinned, size, stream)
    driver.call("cuMemcpyHtoD_v2", first, pageable, size)
    driver.call("cuMemcpyDtoHAsync_v2", pageable, first, size, stream)
    driver.call("cuMemcpyDtoDAsync_v2", second, first, size, stream)
    driver.call("cuMemsetD8_v2", first, 0, size)
    driver.call("cuMemsetD8Async", first, 0, size, stream)
    check(cuda.cuEventRecord(event, stream))
    driver.call("cuEventSynchronize", event)
    driver.call("cuStreamSynchronize", stream)
    driver.call("cuCtxSynchronize")
    driver.call("cuMemFree_v2", first)
    report(counted=len(driver.counters), entered=driver.entered)


if __name__ == "__main__":
    main()
