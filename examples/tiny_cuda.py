"""Just enough of the CUDA driver for the examples, with nothing to install."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_size_t, c_uint, c_void_p

# One kernel, which keeps the GPU busy for as long as it is told.
PTX = b"""
.version 6.3
.target sm_50
.address_size 64

.visible .entry spin(.param .u32 microseconds) {
    .reg .pred %early;
    .reg .u32 %length;
    .reg .u64 %now, %end;
    ld.param.u32 %length, [microseconds];
    mov.u64 %now, %globaltimer;
    mad.wide.u32 %end, %length, 1000, %now;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra again;
    ret;
}
"""
ONE_THREAD = (1, 1, 1, 1, 1, 1, 0)
BLOCKING_SYNC = 4


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"CUDA error {status}")


class Gpu:
    """One device's primary context, current in the thread that makes it."""

    def __init__(self, device: int = 0, flags: int = 0, library: str = "libcuda.so.1") -> None:
        self.driver = cuda = ctypes.CDLL(library)
        self.context, self.module, self.kernel = c_void_p(), c_void_p(), c_void_p()
        check(cuda.cuInit(0))
        check(cuda.cuDevicePrimaryCtxSetFlags_v2(device, flags))
        check(cuda.cuDevicePrimaryCtxRetain(byref(self.context), device))
        self.make_current()
        check(cuda.cuModuleLoadData(byref(self.module), PTX))
        check(cuda.cuModuleGetFunction(byref(self.kernel), self.module, b"spin"))

    def make_current(self) -> None:
        check(self.driver.cuCtxSetCurrent(self.context))

    def allocate(self, size: int) -> c_void_p:
        address = c_void_p()
        check(self.driver.cuMemAlloc_v2(byref(address), c_size_t(size)))
        return address

    def launch(self, microseconds: int) -> None:
        length = c_uint(microseconds)
        parameters = (c_void_p * 1)(ctypes.addressof(length))
        check(self.driver.cuLaunchKernel(self.kernel, *ONE_THREAD, None, parameters, None))

    def upload(self, address: c_void_p, data: bytes) -> None:
        check(self.driver.cuMemcpyHtoDAsync_v2(address, data, c_size_t(len(data)), None))

    def download(self, address: c_void_p, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        check(self.driver.cuMemcpyDtoHAsync_v2(data, address, c_size_t(size), None))
        return data.raw

    def synchronize(self) -> None:
        check(self.driver.cuCtxSynchronize())
