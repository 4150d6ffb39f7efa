"""Copies and sets memory in every way. With `late`, it has its memory before the attach."""

import sys
from ctypes import c_uint64, create_string_buffer

from harness import wait_for_test
from simple_cuda import DEVICE, HOST, MIB, UNIFIED, address_of, copy_2d, copy_3d, cu, made_by, start


def array(*numbers):
    return (c_uint64 * len(numbers))(*numbers)


is_late = sys.argv[1:] == ["late"]
if not is_late:
    wait_for_test()
context = start()
device, other = made_by(cu.MemAlloc_v2, MIB), made_by(cu.MemAlloc_v2, MIB)
pinned, pageable = made_by(cu.MemHostAlloc, MIB, 0), create_string_buffer(MIB)
registered = create_string_buffer(MIB)
cu.MemHostRegister_v2(registered, MIB, 0)
stream = made_by(cu.StreamCreate, 1)
if is_late:
    wait_for_test()

for host in [pinned, pageable, registered]:
    for size in range(1000, 1010):
        cu.MemcpyHtoD_v2(device, host, size)  # uploads
    cu.MemcpyDtoH_v2_ptds(host, device, 2000)
    cu.MemcpyHtoDAsync_v2_ptsz(device, host, 3000, None)
    cu.MemcpyDtoHAsync_v2(host, device, 4000, stream)
    cu.Memcpy(device, host, 5000)  # unified
    cu.MemcpyAsync(host, device, 6000, stream)
    cu.Memcpy2D_v2(copy_2d(device, DEVICE, host, HOST, 70, 100))
    cu.Memcpy2DAsync_v2(copy_2d(host, UNIFIED, device, UNIFIED, 80, 100), stream)
    cu.Memcpy3D_v2(copy_3d(host, HOST, device, DEVICE, 90, 10, 10))
    ends = (array(*[address_of(end)] * 3) for end in (device, host))
    cu.MemcpyBatchAsync_v2(*ends, array(1, 20, 300), 3, None, None, 0, stream)
cu.MemcpyDtoD_v2(other, device, 11_000)
cu.MemcpyPeerAsync(other, context, device, context, 12_000, stream)
cu.Memcpy(pageable, pinned, 13_000)
cu.MemHostUnregister(registered)
cu.MemcpyHtoD_v2(device, registered, 14_000)
assert cu.raw.cuMemcpyHtoD_v2(device, pageable, 2 * MIB) != 0  # fails

cu.MemsetD8_v2(device, 0, 100)
cu.MemsetD32Async(device, 0, 100, stream)
cu.MemsetD2D16_v2(device, 512, 0, 30, 7)
cu.MemsetD2D32Async(device, 512, 0, 30, 7, stream)
